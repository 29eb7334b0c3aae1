// Statements: what was spent in a month or a billing cycle.

import { download, get, messageOf, withQuery } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { money, now, number } from "../lib/format.js";
import { adjust, place } from "../lib/place.js";
import { toast } from "./dialog.js";
import { fold } from "./more.js";
import { button, card, code, empty, muted, notice, select, table } from "./parts.js";

/** A statement may take a scan of every account, so it is not read at each refresh. */
const FRESH_MS = 15_000;
const MONTHS_KEPT = 14;

/** @type {Map<string, {at: number, lines: Promise<StatementLine[] | string>}>} */
const recent = new Map();

/** For when somebody else signs in. */
export const forgetStatements = () => recent.clear();

/** Its lines, or why there are none. @param {string} path @param {import("../lib/api.js").Query} query */
export function loadStatement(path, query) {
  for (const [url, { at }] of recent) if (Date.now() - at > FRESH_MS) recent.delete(url);
  const url = withQuery(path, query);
  const entry = recent.get(url) ?? { at: Date.now(), lines: get(url).catch(messageOf) };
  recent.set(url, entry);
  return entry.lines;
}

/** @param {boolean} hasCycles @returns {string[][]} */
function periods(hasCycles) {
  const today = new Date(now() * 1000);
  const months = Array.from({ length: MONTHS_KEPT }, (_, back) => {
    const first = new Date(Date.UTC(today.getUTCFullYear(), today.getUTCMonth() - back));
    const label = first.toLocaleDateString("en", { month: "long", year: "numeric", timeZone: "UTC" });
    return [first.toISOString().slice(0, 7), label];
  });
  const cycles = [
    ["current", "This billing cycle"],
    ["last", "Last billing cycle"],
  ];
  return hasCycles ? [...cycles, ...months] : months;
}

/** @type {Record<Grouping, string>} */
const LABELS = { account: "Account", key: "Key", day: "Day", model: "Model" };

/** @typedef {Partial<Record<Grouping, (name: string) => Content>>} Links */

/** @param {StatementLine} line @param {Grouping} by @param {Links} links */
function name(line, by, links) {
  const text = line[by];
  if (!text) return muted(`No ${by}`);
  return links[by]?.(text) ?? (by === "model" ? code(text) : text);
}

/** @type {[label: string, field: StatementCount, show: (value: number) => string][]} */
const COUNTS = [
  ["Requests", "requests", number],
  ["Refusals", "refusals", number],
  ["Units", "units", number],
  ["Tokens", "tokens", number],
  ["Money", "money", money],
  ["Overage", "overage", number],
  ["Overage in money", "overage_money", money],
];

/** @param {StatementLine[]} lines @param {Grouping} by @param {Links} links @param {typeof COUNTS} counts */
function linesTable(lines, by, links, counts) {
  /** @type {import("./parts.js").Column<StatementLine>[]} */
  const figures = counts.map(([label, field, show]) => [label, (line) => show(line[field]), "tight figure"]);
  return table(lines, (line) => `${line.account}\n${line[by]}`, [
    [LABELS[by], (line) => name(line, by, links), "name"],
    ...figures,
  ]);
}

/** @param {StatementLine[]} lines @param {Grouping} by @param {Links} links @param {number} [top] */
function statementBody(lines, by, links, top) {
  if (lines.length === 0) return empty("pulse", "Nothing was spent", "Choose another period to look further back.");
  const counts = COUNTS.filter(([, field]) => field === "requests" || lines.some((line) => line[field] > 0));
  const totals = counts.map(([label, field, show]) => [
    muted(`${label} `),
    h("strong", show(lines.reduce((sum, line) => sum + line[field], 0))),
  ]);
  const [rows, more] = fold("statement", by === "day" ? [...lines].reverse() : lines, 10);
  return [
    lines.length === top
      ? h("p.muted.sums", `The ${top} that spent most. The download has them all.`)
      : h("p.sums", totals.map((total) => h("span", total))),
    linesTable(rows, by, links, counts),
    more,
  ];
}

/**
 * The period and the grouping are in the page's address.
 * @param {object} source
 * @param {string} source.path @param {import("../lib/api.js").Query} [source.filter]
 * @param {Grouping[]} source.groupings the first is the default
 * @param {boolean} [source.hasCycles] @param {number} [source.top] the most lines to ask for, unless by day
 * @param {Links} [source.links] @param {(lines: StatementLine[]) => Promise<unknown>} [source.prepare]
 */
export async function statementCard({ path, filter, groupings, hasCycles = false, top, links = {}, prepare }) {
  const choices = periods(hasCycles);
  const [period] = choices.find(([value]) => value === place().query.period) ?? choices[0];
  const by = groupings.find((grouping) => grouping === place().query.by) ?? groupings[0];
  const query = { ...filter, by, [/^\d/.test(period) ? "month" : "cycle"]: period };
  const most = by === "day" ? undefined : top;
  const lines = await loadStatement(path, { ...query, top: most });
  if (typeof lines !== "string") await prepare?.(lines);
  /** @param {string} label @param {string} parameter @param {string} value @param {string[][]} options */
  const picker = (label, parameter, value, options) =>
    select(
      {
        "aria-label": label,
        value,
        onchange: (/** @type {{target: HTMLSelectElement}} */ { target }) => adjust({ [parameter]: target.value }),
      },
      options,
    );
  const save = () => download(withQuery(path, { ...query, format: "csv" })).catch((error) => toast(messageOf(error)));
  const tools = h(
    "div.tools",
    picker("Period", "period", period, choices),
    picker("Grouping", "by", by, groupings.map((grouping) => [grouping, `By ${grouping}`])),
    button("Download CSV", save),
  );
  return card(
    { title: "Statement", about: "What the API served, after refunds", tools },
    typeof lines === "string" ? notice("bad", lines) : statementBody(lines, by, links, most),
  );
}

/** This month's dearest models or keys; nothing unless tokens were spent.
 * @param {StatementLine[] | string} lines @param {Grouping} by @param {Links} [links] */
export function tokensCard(lines, by, links = {}) {
  const metered = typeof lines === "string" ? [] : lines.filter(({ tokens }) => tokens > 0);
  if (metered.length === 0) return null;
  metered.sort((a, b) => b.money - a.money || b.tokens - a.tokens);
  const [rows, more] = fold(`tokens by ${by}`, metered, 5);
  const counts = COUNTS.filter(([, field]) => ["requests", "tokens", "money"].includes(field));
  return card({ title: `Tokens and money by ${by}`, about: "This month" }, linesTable(rows, by, links, counts), more);
}
