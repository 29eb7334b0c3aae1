// Advice, refusals, and what shadow limits would have refused. With `showCaller`, each names its caller.

import { atLeast } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { ago, number, plural } from "../lib/format.js";
import { fold } from "./more.js";
import { badge, card, code, empty, icon, muted, table } from "./parts.js";

/** @param {Advice} advice @param {ShowCaller} [showCaller] */
function adviceRow({ kind, caller, time, title, evidence, remedy, endpoint, call_site: site }, showCaller) {
  return h(
    "li",
    { key: [kind, caller, endpoint, site].join("\n") },
    icon("bulb"),
    h(
      "div",
      h("div.split", h("h3", title), h("small.muted", ago(time))),
      h("p.where", showCaller?.(caller), endpoint && code(endpoint), site && code(site)),
      h("p.muted", evidence),
      h("p", remedy),
    ),
  );
}

/** @param {Usage} usage @param {ShowCaller} [showCaller] */
export function adviceCard({ advice }, showCaller) {
  const [rows, more] = fold("advice", advice, 4);
  return card(
    { title: "Advice", about: "Ways to spend less, seen in the traffic" },
    advice.length === 0
      ? empty(
          "check",
          "No advice for this range",
          "No early retries, polling, unbatched fetches, bursts or shared keys.",
        )
      : h(
          "ul.rows.advice",
          rows.map((row) => adviceRow(row, showCaller)),
        ),
    more,
  );
}

/** @param {{count: number, error: number}} row */
const count = (row) =>
  h(
    "span",
    { title: row.error > 0 && `At least this many, and at most ${number(row.error)} more` },
    atLeast(row),
  );

/** @param {{time: string}} row */
const latest = ({ time }) => h("time.muted", { title: new Date(time).toLocaleString() }, ago(time));

/** @param {string} text */
const footnote = (text) => h("small.footnote.muted", text);

/** @param {string} name @param {Refusal[]} refusals @param {ShowCaller} [showCaller] */
function refusalTable(name, refusals, showCaller) {
  const [rows, more] = fold(name, refusals, 10);
  return [
    table(rows, (row) => [row.caller, row.limit, row.endpoint, row.call_site, row.address].join("\n"), [
      showCaller && ["Caller", (row) => showCaller(row.caller), "fifth"],
      ["Endpoint", (row) => code(row.endpoint), "fifth"],
      ["Call site", (row) => code(row.call_site)],
      ["Limit", (row) => badge(row.limit), "tight"],
      ["Address", (row) => muted(row.address), "tight"],
      ["Requests", count, "tight figure"],
      ["Latest", latest, "tight figure"],
    ]),
    more,
  ];
}

/** @param {Usage} usage @param {ShowCaller} [showCaller] */
export function refusalsCard({ refusals, unlisted }, showCaller) {
  return card(
    { title: "Recent refusals", about: "Requests that got 429, alike ones together" },
    refusals.length === 0 && unlisted.refusals === 0
      ? empty("check", "Nothing was refused", "Choose a longer range to look further back.")
      : refusalTable("refusals", refusals, showCaller),
    unlisted.refusals > 0 &&
      footnote(`This list is cut short, and leaves out ${plural(unlisted.refusals, "refusal")}.`),
  );
}

/** @param {Usage} usage @param {ShowCaller} showCaller */
export function refusedCallersCard({ refused_by: all, unlisted }, showCaller) {
  const [rows, more] = fold("refused callers", all, 10);
  return card(
    { title: "Refused callers", about: "By each limit: keys first, then the most refused" },
    table(rows, (row) => `${row.caller}\n${row.limit}`, [
      ["Caller", (row) => showCaller(row.caller)],
      ["Limit", (row) => badge(row.limit), "tight"],
      ["Requests", count, "tight figure"],
      ["Latest", latest, "tight figure"],
    ]),
    more,
    unlisted.refused_by &&
      footnote("This list is cut short. A key's own page, under Keys, has its refusals."),
  );
}

/** @param {Usage} usage @param {ShowCaller} [showCaller] */
export function shadowCard({ shadow, unlisted }, showCaller) {
  return card(
    {
      title: "Shadow limits",
      about: "Requests that passed, but would be refused if the limit were enforced",
    },
    shadow.length === 0
      ? empty(
          "check",
          "No shadow limit was hit",
          "Put ",
          code("shadow: true"),
          " on a limit to try it without refusing anyone.",
        )
      : refusalTable("shadow", shadow, showCaller),
    unlisted.shadow && footnote("This list is cut short, and keeps the most frequent."),
  );
}
