import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { date, moment, number, plural } from "../lib/format.js";
import { place } from "../lib/place.js";
import { badge, button, code, empty, heading, muted, notice, table } from "../ui/parts.js";
import { createKey } from "./key-actions.js";
import { changeLimits } from "./key-limits.js";
import { clearAll, filters, PAGE_SIZE, pageLinks, searched } from "./list.js";
import { learnNames, showAccount, showCaller } from "./names.js";
import { buttonFor } from "./role.js";

/** @param {Key | Account} key */
export const statusBadge = (key) =>
  badge(key.status, { active: "good", expired: "warn", revoked: "bad", suspended: "bad" }[key.status]);

/** The tier in force. @param {Key} key */
export const tierBadge = (key) => badge(key.account_tier ? `${key.account_tier}, by its account` : key.tier);

/** The rates that it has in place of its tier's. @param {Key | Account} key */
export const ownBadges = (key) =>
  Object.entries(key.limits).map(([name, rate]) => badge(`own ${name} ${rate}`, "own"));

/** @param {Status} status @param {Key[]} keys */
export function keyTable(status, keys, withAccounts = true) {
  return table(keys, (key) => key.id, [
    ["Key", (key) => [showCaller(key.id), key.name && h("small.muted", code(key.id))], "name"],
    withAccounts
      ? ["Account", (key) => (key.account ? h("p.brief", showAccount(key.account)) : muted("none")), "account"]
      : undefined,
    ["Tier", (key) => h("span.facts", tierBadge(key), ownBadges(key))],
    ["Status", statusBadge, "tight"],
    ["Created", (key) => muted(date(key.created_at)), "tight spare"],
    ["Expires", (key) => muted(key.expires_at ? moment(key.expires_at) : "never"), "tight spare"],
    [
      "",
      (key) =>
        key.status !== "revoked" && buttonFor("keys", "Limits", () => changeLimits(status, key), { class: "small" }),
      "tight figure",
    ],
  ]);
}

/** @param {Wanted} wanted */
function noKeys(wanted) {
  if (/^(\d+\.){3}\d+$/.test(wanted.search ?? "")) {
    return empty(
      "search",
      "That is an address, not a key",
      "See the usage of ",
      showCaller(`ip:${wanted.search}`),
      ".",
    );
  }
  return Object.values(wanted).some(Boolean)
    ? empty("search", "No key matches", button("Clear the search and filters", clearAll))
    : empty(
        "key",
        "No keys yet",
        "Create one here, or bring existing ones with ",
        code("weir key import FILE"),
        ".",
      );
}

/** @typedef {{search?: string, tier?: string, status?: string, account?: string}} Wanted */

/** @param {Wanted} wanted @param {number} limit @param {string} [cursor] @returns {Promise<KeyMatches>} */
const findKeys = (wanted, limit, cursor) => send("POST", "v1/key-search", { ...wanted, limit, cursor });

/** @param {Status} status @param {KeyMatches} found from the first page on */
function matchCount(status, { matches, more_match: more, by_secret: bySecret }) {
  if (bySecret && matches > 0) return "This key has, or once had, that secret";
  const count = `${more ? "Over " : ""}${number(matches)}`;
  return `${count} of ${plural(Math.max(status.keys, matches), "key")} ${matches === 1 ? "matches" : "match"}`;
}

/** @param {Status} status */
export async function keysPage(status) {
  const search = searched();
  const { query } = place();
  const kept = {
    tier: query.tier || undefined,
    status: query.status || undefined,
    account: query.account || undefined,
  };
  const wanted = { ...kept, search };
  const isFiltered = Object.values(wanted).some(Boolean);
  const page = findKeys(wanted, PAGE_SIZE, query.cursor);
  const [{ keys, next }, first] = await Promise.all([
    page,
    isFiltered && query.cursor ? findKeys(wanted, 1) : page,
  ]);
  learnNames(keys);

  return [
    heading(
      "Keys",
      h("span", { role: "status" }, isFiltered ? matchCount(status, first) : plural(status.keys, "key")),
      buttonFor("keys", "Create key", () => createKey(status), { class: "primary" }),
    ),
    kept.account &&
      notice("", "Only the keys of ", showAccount(kept.account), ". ", button("Show all", clearAll, { class: "small" })),
    h(
      "section.card",
      { "aria-label": "Keys" },
      filters(status, "Search keys", "Search by name, account, id or secret", ["active", "expired", "revoked"]),
      keys.length > 0 ? keyTable(status, keys) : noKeys(wanted),
    ),
    pageLinks(kept, next),
  ];
}
