// Numbers and times as people read them.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const number = (value) => WHOLE.format(value);

/** 1.25M. @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** Exact while that is short. @param {number} value */
export const brief = (value) => (value < 100_000 ? number(value) : compact(value));

const CENTS = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const MILLIONTHS = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 6 });

/** 1,250.00, or 0.000125: an amount under 1 is exact. It is in the currency of the prices. @param {number} value */
export const money = (value) => (value < 1 ? MILLIONTHS : CENTS).format(value);

/** @type {Partial<Record<Limit["counts"], string>>} */
const METERED = { tokens: " tokens", input_tokens: " input tokens", output_tokens: " output tokens", money: " in money" };

/** What follows an amount of a limit that counts tokens or money. @param {Limit} limit */
export const unit = (limit) => METERED[limit.counts] ?? "";

/** @param {Limit} limit @param {number} value @param {(value: number) => string} [showCount] */
export const amount = (limit, value, showCount = number) => (limit.counts === "money" ? money(value) : showCount(value));

/** @param {number} count @param {string} noun */
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Never rounds to none or to all. @param {number} part @param {number} whole */
export function percent(part, whole) {
  if (part <= 0 || whole <= 0) return "0%";
  if (part >= whole) return "100%";
  const rounded = Math.round((100 * part) / whole);
  return rounded < 1 ? "<1%" : `${Math.min(rounded, 99)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Number((seconds / 3600).toFixed(1))} h`;
  return plural(Math.round(seconds / 86400), "day");
}

/** 10,000/h, or 500 tokens/min. @param {Limit} limit */
export function rate(limit) {
  const [count, ...period] = limit.rate.split(/(?=\/)/);
  const parts = limit.counts === "money" ? [...period, unit(limit)] : [unit(limit), ...period];
  const text = amount(limit, Number(count)) + parts.join("");
  return limit.kind === "concurrent" ? `${text} at once` : text;
}

/** @param {number} perSecond */
export function pace(perSecond) {
  return perSecond >= 1 ? `${compact(Number(perSecond.toFixed(1)))}/s` : `${Math.round(perSecond * 60)}/min`;
}

/** How far the gateway's clock is ahead of the browser's. */
let aheadMs = 0;

/**
 * Corrects now() if an answer's Date, which is in whole seconds, shows it to be wrong.
 * @param {number} dateMs NaN if it had none @param {number} sentAt when its request left, by the browser's clock
 */
export function setClock(dateMs, sentAt) {
  const [least, most] = [dateMs - Date.now(), dateMs + 2000 - sentAt];
  if (aheadMs < least || aheadMs > most) aheadMs = least + 500;
}

/** Unix time by the gateway's clock. */
export const now = () => (Date.now() + aheadMs) / 1000;

/** @param {number} time Unix time */
export const secondsUntil = (time) => time - now();

/** @param {string} time RFC 3339 */
export function ago(time) {
  const seconds = now() - Date.parse(time) / 1000;
  return seconds < 5 ? "just now" : `${duration(seconds)} ago`;
}

/** @param {string} time RFC 3339 */
export const date = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });

/** A date with its time of day and its zone: Dec 30, 2030, 16:00 PST. @param {string} time RFC 3339
 * @param {string} [timeZone] if not the browser's */
export const moment = (time, timeZone) =>
  new Date(time).toLocaleString(undefined, {
    year: "numeric",
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
    timeZone,
    timeZoneName: "short",
  });

/** The local time of day. @param {number} time Unix time @param {{seconds?: boolean, day?: boolean}} [parts] */
export function clock(time, { seconds, day } = {}) {
  return new Date(time * 1000).toLocaleString(undefined, {
    weekday: day ? "short" : undefined,
    hour: "2-digit",
    minute: "2-digit",
    second: seconds ? "2-digit" : undefined,
    hourCycle: "h23",
  });
}

/** @param {{from: number, to: number}} span Unix times */
export function period({ from, to }) {
  const parts = { seconds: from % 60 !== 0 || to % 60 !== 0, day: secondsUntil(from) < -12 * 3600 };
  return `${clock(from, parts)} – ${clock(to, parts)}`;
}

/** @param {Counts} counts */
export const requests = (counts) => counts.admitted + counts.refused + counts.rejected;
