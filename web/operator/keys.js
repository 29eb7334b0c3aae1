import { send } from "../lib/api.js";
import { find, h } from "../lib/dom.js";
import { date, moment, number, plural } from "../lib/format.js";
import { adjust, linkTo, place } from "../lib/place.js";
import { badge, button, code, empty, heading, input, muted, select, table } from "../ui/parts.js";
import { createKey } from "./key-actions.js";
import { changeLimits } from "./key-limits.js";
import { learnNames, showCaller } from "./names.js";

const PAGE_SIZE = 50;
const TYPING_MS = 200;
let typingTimer = 0;

/** Any text may be an imported secret, so unlike the filters it stays out of the address bar and the history. */
let search = "";

export function forgetSearch() {
  search = "";
}

/** A link may bring a search along. */
function takeSearch() {
  const { path, query } = place();
  if (query.search === undefined) return;
  search = query.search;
  history.replaceState(null, "", linkTo(path, { ...query, search: null }));
}

/** @param {Key} key */
export const statusBadge = (key) =>
  badge(key.status, { active: "good", expired: "warn", revoked: "bad" }[key.status]);

/** The rates that it has in place of its tier's. @param {Key} key */
export const ownBadges = (key) =>
  Object.entries(key.limits).map(([name, rate]) => badge(`own ${name} ${rate}`, "own"));

/** @typedef {{target: HTMLInputElement}} Input */

/** @param {Status} status @param {Record<string, string>} query */
function filters(status, query) {
  const onsearch = (/** @type {Input} */ { target }) => {
    search = target.value;
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => target.isConnected && adjust({ cursor: null }), TYPING_MS);
  };
  /** @param {string} name @param {string} label */
  const filter = (name, label) => ({
    "aria-label": label,
    value: query[name] ?? "",
    onchange: (/** @type {Input} */ { target }) => adjust({ [name]: target.value, cursor: null }),
  });
  return h(
    "div.filters",
    { role: "search" },
    input({
      type: "search",
      "aria-label": "Search keys",
      placeholder: "Search by name, account, id or secret",
      value: search,
      oninput: onsearch,
    }),
    select(filter("tier", "Tier"), [["", "Any tier"], ...status.tiers.map(({ name }) => [name])]),
    select(filter("status", "Status"), [["", "Any status"], ["active"], ["expired"], ["revoked"]]),
  );
}

/** @param {Status} status @param {Key[]} keys */
function keyTable(status, keys) {
  return table(keys, (key) => key.id, [
    ["Key", (key) => [showCaller(key.id), key.name && h("small.muted", code(key.id))], "name"],
    [
      "Account",
      (key) => (key.account ? h("p.brief", { title: key.account }, key.account) : muted("none")),
      "account",
    ],
    ["Tier", (key) => h("span.facts", badge(key.tier), ownBadges(key))],
    ["Status", statusBadge, "tight"],
    ["Created", (key) => muted(date(key.created_at)), "tight spare"],
    ["Expires", (key) => muted(key.expires_at ? moment(key.expires_at) : "never"), "tight spare"],
    [
      "",
      (key) =>
        key.status !== "revoked" && button("Limits", () => changeLimits(status, key), { class: "small" }),
      "tight figure",
    ],
  ]);
}

function clearAll() {
  forgetSearch();
  adjust({ tier: null, status: null, cursor: null });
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

/** The link that turned the page may be gone from the next one, and would take the focus with it. */
function toTop() {
  scrollTo(0, 0);
  find("h1").focus();
}

/** @typedef {{search?: string, tier?: string, status?: string}} Wanted */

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
  takeSearch();
  const { query } = place();
  const kept = { tier: query.tier || undefined, status: query.status || undefined };
  const wanted = { ...kept, search: search.trim() || undefined };
  const isFiltered = Object.values(wanted).some(Boolean);
  const page = findKeys(wanted, PAGE_SIZE, query.cursor);
  const [{ keys, next }, first] = await Promise.all([
    page,
    isFiltered && query.cursor ? findKeys(wanted, 1) : page,
  ]);
  learnNames(keys);

  /** @param {string} label @param {string | null} cursor */
  const pageLink = (label, cursor) =>
    h("a.button", { href: linkTo("/keys", { ...kept, cursor }), onclick: toTop }, label);
  return [
    heading(
      "Keys",
      h("span", { role: "status" }, isFiltered ? matchCount(status, first) : plural(status.keys, "key")),
      button("Create key", () => createKey(status), { class: "primary" }),
    ),
    h(
      "section.card",
      { "aria-label": "Keys" },
      filters(status, query),
      keys.length > 0 ? keyTable(status, keys) : noKeys(wanted),
    ),
    h("div.tools", query.cursor && pageLink("Newest", null), next && pageLink("Older", next)),
  ];
}
