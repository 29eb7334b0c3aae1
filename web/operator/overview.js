import { get } from "../lib/api.js";
import { outlook, refusalCounts, TONES } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { pace, plural, requests } from "../lib/format.js";
import { linkTo } from "../lib/place.js";
import { adviceCard } from "../ui/findings.js";
import { inSteadyOrder, meter } from "../ui/gauges.js";
import { fold } from "../ui/more.js";
import { badge, card, empty, heading, muted } from "../ui/parts.js";
import { loadRange, rangePicker, topList, tops, totals, traffic } from "../ui/traffic.js";
import { createKey } from "./key-actions.js";
import { changeLimits } from "./key-limits.js";
import { gatewayUrl, keyName, learnNames, lookUpNames, showCaller } from "./names.js";
import { buttonFor } from "./role.js";
import { tokensCards } from "./statements.js";
import { waitingCard } from "./waiting.js";

/** The callers in the order last shown. @type {string[]} */
let order = [];

/** Rows hold still under the pointer, or a click could land on another key's button. @param {Standing[]} callers */
function steady(callers) {
  if (matchMedia("(hover: hover)").matches && document.querySelector(".ranking:hover")) {
    const rank = (/** @type {Standing} */ { caller }) =>
      order.includes(caller) ? order.indexOf(caller) : order.length;
    callers.sort((a, b) => rank(a) - rank(b));
  }
  order = callers.map(({ caller }) => caller);
  return callers;
}

/** The key's own limit that refused it most, or else the most pressing. @param {Verdict} verdict */
function limitToRaise({ limits, refusals }) {
  const raisable = limits.filter(({ remedies }) => remedies.includes("raise")).map(({ name }) => name);
  return refusals.find(({ limit }) => raisable.includes(limit))?.limit ?? raisable.at(0);
}

/** @param {Verdict} verdict @param {Key | null} key */
function summary({ ban, limits, refusals, retry_after: wait }, key) {
  if (key && key.status !== "active") return `This key is ${key.status}, and gets 401`;
  if (ban) return "Banned by hand";
  if (refusals.length > 0 && wait === 0) return "Passes now";
  return limits.length > 0 && outlook(limits[0]);
}

/** @param {Status} status @param {Standing} standing */
function standingRow(status, { caller, key, verdict, pace: unitsPerSecond }) {
  const lead = verdict.limits.at(0);
  const refused = verdict.refusals.length > 0;
  const raise =
    key?.status === "active" &&
    !verdict.ban &&
    (verdict.retry_after === 0 || lead?.remedies.includes("raise")) &&
    buttonFor("keys", "Raise", () => changeLimits(status, key, limitToRaise(verdict)), {
      class: "small",
      "aria-label": `Raise the limits of ${keyName(key)}`,
    });
  return h(
    "li",
    { key: caller, class: TONES[verdict.state] },
    h("div.split", h("span.who", showCaller(caller), key && badge(key.tier)), raise),
    h("div", inSteadyOrder(verdict.limits.slice(0, 2)).map(meter)),
    h(
      "small.split",
      h("span.outlook", summary(verdict, key)),
      muted(pace(unitsPerSecond)),
    ),
    refused && h("small.refusals", `${refusalCounts(verdict)} in 15 min`),
  );
}

/** @param {Status} status @param {Standing[]} callers */
function ranking(status, callers) {
  const [rows, more] = fold("ranking", steady(callers), 5);
  return card(
    { title: "Nearest to a limit", about: "The refused first, then by share spent" },
    callers.length === 0
      ? empty("check", "Nobody is spending", "Callers are ranked here as they use their budgets.")
      : h(
          "ol.rows.ranking",
          rows.map((standing) => standingRow(status, standing)),
        ),
    more,
  );
}

/** @param {Status} status */
function firstStep(status) {
  const url = gatewayUrl(status);
  return [
    h("p", "Send one through the gateway, and it appears here within seconds."),
    url && h("pre", `curl -i ${url}/`),
    status.keys === 0 && buttonFor("keys", "Create the first key", () => createKey(status), { class: "primary" }),
  ];
}

/** @param {Status} status */
export async function overviewPage(status) {
  /** @type {[Usage[], {callers: Standing[]}, Waiting, Content]} */
  const [[usage, part], { callers }, waiting, tokens] = await Promise.all([
    loadRange((query) => get("v1/usage", query)),
    get("v1/ranking"),
    get("v1/waiting"),
    tokensCards(status, {}, ["key", "model"]),
  ]);
  learnNames(callers.map(({ key }) => key));
  await lookUpNames([
    ...part.callers.items.map(({ name }) => name),
    ...[...usage.advice, ...waiting.callers].map(({ caller }) => caller),
  ]);

  const busy = requests(usage.totals) > 0;
  const busiest = topList(
    { title: "Callers", about: "Keys, and addresses without one" },
    part.callers,
    part.totals,
    showCaller,
  );
  return [
    heading("Rate limit usage", [...status.listen, plural(status.keys, "key")].join(" · "), rangePicker()),
    totals(usage, linkTo("/refusals")),
    tokens,
    h(
      "div.overview",
      h(
        "div.stack",
        traffic(usage, part, firstStep(status)),
        busy && tops(part),
        waitingCard(waiting),
        busy && adviceCard(usage, showCaller),
      ),
      h("div.stack", ranking(status, callers), busy && busiest),
    ),
  ];
}
