// The server's verdict on a budget, in words and colours.

import { amount, duration, number, unit } from "./format.js";

/** @type {[name: string, seconds: number][]} */
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

/** 59 min 58 s. It is rounded up, so that whoever waits this long gets in. @param {number} seconds */
export function wait(seconds) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0 || first === UNITS.length - 1) return `${seconds} s`;
  const [[large, largeSize], [small, smallSize]] = UNITS.slice(first);
  const rounded = Math.ceil(seconds / smallSize) * smallSize;
  const rest = (rounded % largeSize) / smallSize;
  return `${Math.floor(rounded / largeSize)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

/** @type {Record<State, string>} */
export const TONES = { ok: "good", near: "warn", refused: "bad", banned: "bad" };

/** @param {Gauge} gauge */
export const tone = (gauge) => (gauge.shadow ? "shadow" : TONES[gauge.state]);

/** Whether its cost is more than it could ever hold. @param {Gauge} gauge */
export const neverFits = (gauge) => gauge.retry_after > 0 && !gauge.remedies.includes("wait");

/** What it is judged by. @param {Gauge} gauge */
export const cost = (gauge) => `a cost of ${amount(gauge, gauge.cost)}${unit(gauge)}`;

/** @param {Gauge} gauge */
export function outlook(gauge) {
  const retry = `retry in ${wait(gauge.retry_after)}`;
  if (gauge.shadow && gauge.retry_after > 0) return "Would refuse, but in shadow it lets requests pass";
  if (gauge.state === "banned") return `Banned, ${retry}`;
  if (gauge.kind === "concurrent") return `${gauge.limit - gauge.remaining} in flight`;
  if (neverFits(gauge)) return `Too small for ${cost(gauge)}`;
  if (gauge.state === "refused")
    return gauge.remaining > 0 ? `No room for ${cost(gauge)}, ${retry}` : `Spent, ${retry}`;
  if (gauge.overage) return `${amount(gauge, gauge.overage)} over, counted as overage`;
  if (gauge.over && gauge.remaining === 0) return "Spent, so more is overage";
  if (gauge.exhausted_in !== null) return `Runs out in ${duration(Math.max(1, gauge.exhausted_in))}`;
  if (gauge.state === "near") return "Nearly spent";
  return gauge.spent === 0 ? "Nothing spent" : "Has room";
}

/** "for everyone", "per key and ip, from 192.0.2.1", or "" for the caller's own. @param {Gauge} gauge */
export function scope({ per, address }) {
  if (per === "key") return "";
  if (per === "global") return "for everyone";
  if (!per.includes(",") && address) return `for ${address}`;
  return `per ${per.replaceAll(",", " and ")}${address ? `, from ${address}` : ""}`;
}

/** 40, or ≥ 40 from a list that was cut short. @param {{count: number, error: number}} row */
export const atLeast = ({ count, error }) => `${error > 0 ? "≥ " : ""}${number(count)}`;

/** 40 refused by “second”, 1 by “search”. @param {Verdict} verdict */
export const refusalCounts = ({ refusals }) =>
  refusals.map((row, index) => `${atLeast(row)}${index ? "" : " refused"} by “${row.limit}”`).join(", ");

/** One of each name: several routes may declare the same limit. @param {Limit[]} limits */
export const distinct = (limits) => [...new Map(limits.map((limit) => [limit.name, limit])).values()];
