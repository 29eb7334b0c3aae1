// The answer to "why am I getting 429?", before any chart has to be read.

import { cost, neverFits, outlook, refusalCounts, scope, TONES, wait } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { amount, duration, pace, percent, plural, requests, unit } from "../lib/format.js";
import { code, icon, muted } from "./parts.js";

/** @param {Verdict} verdict */
function title({ state, ban, limits: [lead], refusals }) {
  if (ban) return "Banned by hand";
  if (state === "banned") return `Banned under the “${lead.name}” limit`;
  if (state === "refused") return `Refused by the “${lead.name}” limit`;
  if (state === "near" && lead.overage) return `Past the “${lead.name}” limit`;
  if (state === "near")
    return `${refusals.length ? "Passes now, but near" : "Near"} the “${lead.name}” limit`;
  return refusals.length ? "Passes now" : "Within its limits";
}

/** @param {Gauge} gauge one that refuses */
function whenToRetry(gauge) {
  const whose = scope(gauge) && ` This budget is ${scope(gauge)}.`;
  if (neverFits(gauge)) return [h("strong", `A${cost(gauge).slice(1)} is more than the whole limit.`), whose];
  const left = gauge.remaining > 0 && ` That is for ${cost(gauge)}, with ${amount(gauge, gauge.remaining)} left.`;
  return [h("strong", `Retry in ${wait(gauge.retry_after)}.`), left, whose];
}

/** What the operator can do about a budget. @param {Gauge} gauge */
export function remedy({ remedies, per, address, retry_after_lift: afterLift }) {
  if (remedies.includes("lift")) {
    const still = afterLift > 0 ? `, though the limit then still refuses for ${wait(afterLift)}` : "";
    const reset = remedies.includes("reset") ? " Resetting the key ends both." : "";
    return `Lifting the ban under Refusals ends it${still}.${afterLift > 0 ? reset : ""}`;
  }
  const reset = remedies.includes("reset");
  if (remedies.includes("raise")) return `Raising the key's limit${reset ? ", or a reset," : ""} would help.`;
  const tier = remedies.includes("tier");
  if (reset) return `A reset would help, ${tier ? "another tier, " : ""}or a higher limit in the configuration.`;
  if (per.split(/, ?/).includes("account") && !address) {
    const other = tier ? " A tier with a higher rate would too." : "";
    return `Raising or resetting a key does not help. Raising or resetting its account would.${other}`;
  }
  if (tier)
    return "Raising or resetting a key does not help. A tier with a higher rate would, or a higher limit in the configuration.";
  const waiting = remedies.includes("wait") ? "waiting, or " : "";
  return `Raising or resetting a key does not help: only ${waiting}a higher limit in the configuration.`;
}

/** @param {Pace} standing @param {boolean} forOperator @returns {Content[]} */
function details({ verdict, last_minute: lately, pace: unitsPerSecond }, forOperator) {
  const [lead, ...others] = verdict.limits;
  const counts = verdict.refusals.length > 0 && `${refusalCounts(verdict)} in the last 15 minutes.`;
  if (verdict.ban) {
    const { subject, seconds_left: left } = verdict.ban;
    return [["The ban on ", code(subject), ` ends in ${wait(left)}, unless it is lifted.`], counts];
  }
  if (verdict.retry_after === 0) {
    // The pace is in units, which beside a limit on tokens or money would be taken for those.
    const busy = lead && unit(lead) ? `${plural(requests(lately), "request")} in the last minute.` : `Spending ${pace(unitsPerSecond)}.`;
    const spending = requests(lately) > 0 ? busy : "No requests in the last minute.";
    return [verdict.state === "near" ? `${spending} ${outlook(lead)}.` : spending, counts];
  }
  const also = others
    .filter((gauge) => gauge.binds && gauge.retry_after > 0)
    .map((gauge) => `“${gauge.name}” refuses too, for ${wait(gauge.retry_after)}.`);
  return [whenToRetry(lead), also.join(" "), counts, forOperator && remedy(lead)];
}

/** @param {string} label @param {Share | undefined} largest @param {Spenders} spenders @param {ShowCaller} show */
function culprit(label, largest, { units }, show = code) {
  if (!largest) return null;
  return h(
    "div.culprit",
    muted(`${label} · ${percent(largest.units, units)} of spending`),
    h("strong", show(largest.name)),
  );
}

/** @param {Gauge} gauge @param {Spenders} spenders @param {ShowCaller} [showCaller] */
function culprits({ name }, spenders, showCaller) {
  const { period, partial, units, own_units: own } = spenders;
  const shared = own < units;
  const top = shared && !showCaller ? "Your top" : "Top";
  const note = [
    `Spending of “${name}” in the last ${duration(period)}.`,
    partial && "Its period is longer than usage is kept.",
    shared && `Others who share it spent ${percent(units - own, units)}.`,
  ];
  return h(
    "div.culprits",
    shared && showCaller && culprit("Top caller", spenders.callers[0], spenders, showCaller),
    culprit(`${top} endpoint`, spenders.endpoints[0], spenders),
    culprit(`${top} call site`, spenders.call_sites[0], spenders),
    h("small.muted", note.filter(Boolean).join(" ")),
  );
}

/** @param {Pace} standing @param {ShowCaller} [showCaller] for the operator, who may see other callers */
export function verdict(standing, showCaller) {
  const { state, limits } = standing.verdict;
  const lead = limits.at(0);
  const lines = details(standing, showCaller !== undefined).map((line) => line && h("p.muted", line));
  return h(
    "section.card.verdict",
    { class: TONES[state], "aria-label": "Summary" },
    h(
      "div.finding",
      icon(state === "ok" ? "check" : "alert"),
      h("div", h("h2", title(standing.verdict)), lines),
    ),
    !standing.verdict.ban && lead?.spenders && lead.spenders.units > 0 && culprits(lead, lead.spenders, showCaller),
  );
}
