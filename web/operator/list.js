// What the lists of keys, accounts and changes share: a search, filters and pages.

import { find, h } from "../lib/dom.js";
import { adjust, linkTo, place } from "../lib/place.js";
import { input, select } from "../ui/parts.js";

export const PAGE_SIZE = 50;
const TYPING_MS = 200;
let typingTimer = 0;

/** Any text may be an imported secret, so unlike the filters it stays out of the address bar and the history. */
let search = "";

export function forgetSearch() {
  search = "";
}

/** The text to search for, if any. A link may bring one along. */
export function searched() {
  const { path, query } = place();
  if (query.search !== undefined) {
    search = query.search;
    history.replaceState(null, "", linkTo(path, { ...query, search: null }));
  }
  return search.trim() || undefined;
}

/** @typedef {{target: HTMLInputElement}} Input */

/** @param {string} label @param {string} placeholder */
export function searchBox(label, placeholder) {
  const oninput = (/** @type {Input} */ { target }) => {
    search = target.value;
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => target.isConnected && adjust({ cursor: null }), TYPING_MS);
  };
  return input({ type: "search", "aria-label": label, placeholder, value: search, oninput });
}

/** @param {Status} status @param {string} label @param {string} placeholder @param {string[]} statuses */
export function filters(status, label, placeholder, statuses) {
  /** @param {string} name @param {string} title */
  const filter = (name, title) => ({
    "aria-label": title,
    value: place().query[name] ?? "",
    onchange: (/** @type {Input} */ { target }) => adjust({ [name]: target.value, cursor: null }),
  });
  return h(
    "div.filters",
    { role: "search" },
    searchBox(label, placeholder),
    select(filter("tier", "Tier"), [["", "Any tier"], ...status.tiers.map(({ name }) => [name])]),
    select(filter("status", "Status"), [["", "Any status"], ...statuses.map((name) => [name])]),
  );
}

export function clearAll() {
  forgetSearch();
  adjust({ tier: null, status: null, account: null, cursor: null });
}

/** The link that turned the page may be gone from the next one, and would take the focus with it. */
function toTop() {
  scrollTo(0, 0);
  find("h1").focus();
}

/** @param {import("../lib/api.js").Query} kept the filters @param {string | null} next */
export function pageLinks(kept, next) {
  const { path, query } = place();
  /** @param {string} label @param {string | null} cursor */
  const link = (label, cursor) =>
    h("a.button", { href: linkTo(path, { ...kept, cursor }), onclick: toTop }, label);
  return h("div.tools", query.cursor && link("Newest", null), next && link("Older", next));
}
