// Where the reader is lives in the fragment, as #/keys/k_1?range=1h, so every view has a link.

import { withQuery } from "./api.js";

export const RANGES = {
  "15m": "15 minutes",
  "1h": "hour",
  "6h": "6 hours",
  "24h": "24 hours",
  "7d": "7 days",
};

export function place() {
  const [path, query] = location.hash.slice(1).split("?", 2);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

export function currentRange() {
  const { range } = place().query;
  return /** @type {keyof RANGES} */ (Object.hasOwn(RANGES, range) ? range : "15m");
}

/** The part of the chart that is being looked into, in Unix time. */
export function selection() {
  const { from, to } = place().query;
  return Number(from) < Number(to) ? { from: Number(from), to: Number(to) } : null;
}

/**
 * A link to another page, with the same range and selection.
 * @param {string} path @param {import("./api.js").Query} [query]
 */
export const linkTo = (path, query = {}) =>
  `#${withQuery(path, { range: place().query.range, ...selection(), ...query })}`;

/** Changes this page's parameters, without a step in the history. @param {import("./api.js").Query} changes */
export function adjust(changes) {
  const { path, query } = place();
  history.replaceState(null, "", `#${withQuery(path, { ...query, ...changes })}`);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
