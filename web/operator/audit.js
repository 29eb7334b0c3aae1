// The audit trail: who changed what.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { adjust, linkTo, place } from "../lib/place.js";
import { badge, button, code, empty, heading, muted, notice, select, table } from "../ui/parts.js";
import { forgetSearch, PAGE_SIZE, pageLinks, searchBox, searched } from "./list.js";
import { lookUpNames, showAccount, showCaller } from "./names.js";

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

const KINDS = [
  ["", "Any change"],
  ["key", "Keys"],
  ["account", "Accounts"],
  ["ban", "Bans"],
  ["config", "Configuration"],
  ["store", "Restores and copies"],
];

const WAYS = { api: "API, from", command: "Command, on", signal: "SIGHUP, on", start: "Start, on" };

/** @param {AuditEntry} entry */
function who({ actor, sudo_user: sudoUser, via, from }) {
  return [
    actor ? h("a", { href: linkTo("/audit", { actor }) }, h("bdi", actor)) : muted("not known"),
    sudoUser && muted(" (sudo by ", h("bdi", sudoUser), ")"),
    h("p.muted", `${WAYS[via]} ${from}`),
  ];
}

/** @param {AuditEntry} entry */
function target({ action, target: name }) {
  if (name === null) return null;
  if (action.startsWith("key.")) return showCaller(name);
  return action.startsWith("account.") ? showAccount(name) : code(name);
}

/** Empty for a value that says nothing. @param {unknown} value */
function text(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (value instanceof Object) return Object.entries(value).map((pair) => pair.join("=")).join(", ");
  return String(value ?? "");
}

/** @param {AuditEntry} entry */
function details({ details: values, before }) {
  return Object.entries(values).map(
    ([name, value]) =>
      (before || text(value)) &&
      h(
        "p",
        muted(`${name.replaceAll("_", " ")}: `),
        before && [h("bdi", text(before[name]) || "none"), " → "],
        h("bdi", text(value) || "none"),
      ),
  );
}

/** @param {AuditEntry[]} entries */
function entryTable(entries) {
  return table(entries, ({ id }) => id, [
    ["When", ({ time }) => muted(TIME.format(new Date(time))), "tight"],
    ["Who", who, "fifth"],
    ["Change", ({ action, outcome }) => [badge(action), outcome !== "done" && h("p", badge("outcome unknown", "warn"))], "tight"],
    ["Of", target, "account"],
    ["Details", details, "details"],
  ]);
}

function clearAll() {
  forgetSearch();
  adjust({ action: null, actor: null, target: null, cursor: null });
}

/** @param {string} action */
function filters(action = "") {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target: { value } }) => adjust({ action: value, cursor: null });
  return h(
    "div.filters",
    { role: "search" },
    searchBox("Search changes", "Search by who, key, account or setting"),
    select({ "aria-label": "Kind of change", value: action, onchange }, KINDS),
  );
}

export async function auditPage() {
  const search = searched();
  const { query } = place();
  const kept = { action: query.action, actor: query.actor, target: query.target };
  /** @type {{entries: AuditEntry[], next: string | null}} */
  const { entries, next } = await get("v1/audit", { ...kept, search, limit: PAGE_SIZE, cursor: query.cursor });
  await lookUpNames(entries.flatMap(({ action, target: id }) => (id && action.startsWith("key.") ? [id] : [])));
  const only = [kept.actor && [" by ", code(kept.actor)], kept.target && [" to ", code(kept.target)]];
  const none =
    search || Object.values(kept).some(Boolean)
      ? empty("search", "No change matches", button("Clear the search and filters", clearAll))
      : empty("check", "No changes yet", "Each change to a key, an account, a ban or the configuration appears here.");
  return [
    heading("Audit", "Who changed what, newest first."),
    only.some(Boolean) && notice("", "Only the changes", only, ". ", button("Show all", clearAll, { class: "small" })),
    h("section.card", { "aria-label": "Changes" }, filters(kept.action), entries.length > 0 ? entryTable(entries) : none),
    pageLinks(kept, next),
  ];
}

/** Leads to the changes that were made to one key or account. @param {string} name */
export const historyLink = (name) => h("a.button", { href: linkTo("/audit", { target: name }) }, "History");
