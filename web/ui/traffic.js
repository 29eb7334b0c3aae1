// Usage over a range: its totals, its chart, and who made up the range or the selected part of it.

import { h } from "../lib/dom.js";
import { brief, duration, number, percent, period, plural, requests } from "../lib/format.js";
import { adjust, currentRange, RANGES, selection } from "../lib/place.js";
import { clearSelection, selectPeak, SERIES, trafficChart } from "./chart.js";
import { fold } from "./more.js";
import { button, card, code, empty, icon, muted } from "./parts.js";

/** Whether the range that is shown has been moved back, to hold a selection from before it. */
let movedBack = false;

/**
 * Asks for the whole range and for the selection, which is the whole range while there is none.
 * @template {Usage | {usage: Usage}} Answer
 * @param {(query: import("../lib/api.js").Query) => Promise<Answer>} ask
 */
export async function loadRange(ask) {
  const [range, span] = [currentRange(), selection()];
  const latest = ask({ range });
  const [whole, part] = await Promise.all([latest, span ? ask(span) : latest]);
  const { from, to } = "usage" in whole ? whole.usage : whole;
  const before = span !== null && span.to <= from;
  const shown = before ? await ask({ range, to: Math.round((span.from + span.to + to - from) / 2) }) : whole;
  movedBack = before;
  return [shown, part];
}

/** @param {Usage} usage */
const rangeWords = (usage) => (movedBack ? period(usage) : `the last ${RANGES[currentRange()]}`);

export function rangePicker() {
  return h(
    "div.segments",
    { role: "group", "aria-label": "Range" },
    Object.entries(RANGES).map(([range, words]) =>
      button(range, () => adjust({ range }), {
        title: `The last ${words}`,
        "aria-pressed": String(range === currentRange()),
      }),
    ),
  );
}

/** @param {Usage} usage @param {string} [refusalsLink] */
export function totals(usage, refusalsLink) {
  const counts = usage.totals;
  /** @param {string} label @param {Content} value @param {string} note */
  const stat = (label, value, note) => h("div", h("dt", label), h("dd", h("strong", value), muted(note)));
  return h(
    "dl.card.totals",
    stat("Requests", brief(requests(counts)), `in ${rangeWords(usage)}`),
    stat(
      "Refused with 429",
      refusalsLink && counts.refused > 0
        ? h("a", { href: refusalsLink, title: "See who was refused" }, brief(counts.refused))
        : brief(counts.refused),
      `${percent(counts.refused, requests(counts))} of requests`,
    ),
    stat("Budget spent", brief(counts.units), `units, by ${brief(counts.admitted)} admitted`),
    stat("Peak", brief(counts.peak), "requests in one second"),
  );
}

/** @param {Usage} usage */
const invitation = (usage) => [
  muted("Click or drag on the chart to see what made a spike."),
  button("Inspect the peak", () => selectPeak(usage)),
];

/** What is selected, and the way to clear it. @param {Usage} part */
export function selectionBar(part) {
  const { refused, peak } = part.totals;
  return [
    h(
      "span",
      h("strong", period(part)),
      " ",
      muted(
        `${plural(requests(part.totals), "request")}, ${number(refused)} refused, peak ${number(peak)}/s`,
      ),
    ),
    button([icon("close"), "Clear selection"], clearSelection),
  ];
}

/** @param {Usage} usage @param {Usage} part @param {Content} firstStep what to do when there is no traffic */
export function traffic(usage, part, firstStep) {
  if (requests(usage.totals) === 0 && !selection()) {
    return card(
      { title: "Traffic" },
      empty("pulse", `No requests in the last ${RANGES[currentRange()]}`, firstStep),
    );
  }
  const legend = h(
    "div.legend",
    SERIES.filter(({ count }) => count !== "rejected" || usage.totals.rejected > 0).map(({ count, label }) =>
      h("span", { key: count }, h("span.dot", { class: count }), label),
    ),
  );
  return card(
    { title: "Traffic", about: `Requests per ${duration(usage.step)}`, tools: legend },
    trafficChart(usage),
    h(
      "div.selection",
      { class: selection() && "active", "aria-live": "polite" },
      selection() ? selectionBar(part) : invitation(usage),
    ),
  );
}

/** @param {Item} item @param {number} most @param {Counts} all @param {(name: string) => Content} show */
function topRow(item, most, all, show) {
  const slice = (/** @type {keyof Counts} */ count) =>
    h("span.fill", { class: count, vars: { share: item[count] / most } });
  const title = item.error > 0 && `At least this many, and at most ${number(item.error)} more`;
  return h(
    "li",
    { key: item.name },
    h(
      "div.split",
      h("span.name", show(item.name)),
      h("strong", { title }, title && "≥ ", brief(requests(item))),
    ),
    h("span.bar", slice("admitted"), slice("refused"), slice("rejected")),
    h(
      "small.split.muted",
      h("span", `${percent(item.units, all.units)} of spending · peak ${brief(item.peak)}/s`),
      item.refused > 0 && h("span.refusals", `${brief(item.refused)} refused`),
    ),
  );
}

/**
 * @param {{title: string, about: Content}} head @param {Top} top @param {Counts} all
 * @param {(name: string) => Content} [show]
 */
export function topList(head, { items, other }, all, show = code) {
  const about = selection() ? "In the selected time" : head.about;
  const [rows, more] = fold(head.title, items, 5);
  const most = Math.max(1, ...items.map(requests));
  return card(
    { ...head, about },
    items.length === 0
      ? empty("pulse", "No requests in this time", "Select another part of the chart, or a longer range.")
      : h(
          "ol.rows.tops",
          rows.map((item) => topRow(item, most, all, show)),
        ),
    other > 0 && h("small.footnote.muted", `${plural(other, "request")} under rarer names`),
    more,
  );
}

/** @param {Usage} part */
export function tops(part) {
  return h(
    "div.pair",
    topList({ title: "Endpoints", about: "By method and route" }, part.endpoints, part.totals),
    topList(
      { title: "Call sites", about: ["By ", code("X-Call-Site"), ", or else by user agent"] },
      part.call_sites,
      part.totals,
    ),
  );
}
