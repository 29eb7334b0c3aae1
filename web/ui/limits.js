// The limits and costs that are configured.

import { h } from "../lib/dom.js";
import { amount, number, plural, rate, unit } from "../lib/format.js";
import { badge, card, code, muted, table } from "./parts.js";

/** @type {Record<Limit["kind"], (limit: Limit) => string>} */
const KINDS = {
  token_bucket: (limit) => `Refills smoothly, with bursts of up to ${amount(limit, limit.limit)}${unit(limit)}`,
  sliding_window: () => "A hard ceiling over any one period",
  fixed_window: () => "Resets with the calendar, in UTC",
  leaky_bucket: ({ limit }) => `Leaves evenly, with up to ${number(limit)} waiting`,
  concurrent: () => "Counts the requests that are in flight",
};

/** @param {Limit} limit */
const shadowMark = (limit) => limit.shadow && badge("shadow");

/** Its rate, and those of the tiers that have another. @param {Limit} limit */
function rates(limit) {
  const tiers = Object.entries(limit.tiers ?? {});
  return [
    code(rate(limit)),
    tiers.map(([tier, own]) => [", ", code(rate({ ...limit, ...own })), muted(` for ${tier}`)]),
  ];
}

/** The operator is given every term in words. @param {Limit} limit */
function behaviour(limit) {
  const terms = limit.terms?.map((term, index) =>
    index ? term : `${limit.kind.replace("_", " ")}: ${term}`,
  );
  return (terms ?? [KINDS[limit.kind](limit)]).map((term) => h("p.muted", term));
}

/** @param {{title: string, about?: Content}} head @param {Limit[]} limits */
export function limitsCard(head, limits) {
  return card(
    head,
    table(limits, (limit) => limit.name, [
      ["Limit", (limit) => [h("strong", limit.name), shadowMark(limit)], "fifth"],
      ["Rate", rates, "fifth"],
      ["Counted per", (limit) => limit.per, "fifth"],
      ["Behaviour", behaviour],
    ]),
  );
}

/** @param {Route} route */
function reservedCost({ deny, exempt, cost }) {
  if (deny) return badge("denied", "bad");
  if (exempt) return badge("exempt", "good");
  if (cost === null) return muted("as below");
  return cost === 0 ? "free" : plural(cost, "unit");
}

/** @param {Route} route */
const routeCost = (route) => [
  reservedCost(route),
  route.cost_header && h("p.muted", "then settled to ", code(route.cost_header)),
];

/** @param {Route} route */
const routeName = ({ match, conditions, deny, scope }) => [
  match.length ? match.map((text) => h("p", code(text))) : "Any other request",
  conditions && h("p.muted", conditions),
  deny === false && h("p.muted", "not denied by a later route"),
  scope && h("p.muted", `needs the scope ${scope.join(" or ")}`),
];

/** @param {Route[]} routes @param {number} cost where no route gives one @param {string} [costHeader] likewise */
export function routesCard(routes, cost, costHeader) {
  /** @type {Route} */
  const rest = { match: [], cost, cost_header: costHeader, exempt: false, limits: [] };
  const ownLimit = (/** @type {Limit} */ limit) =>
    h(
      "div.terms",
      h(
        "p",
        h("strong", limit.name),
        " ",
        rates(limit),
        !limit.terms && muted(` per ${limit.per}`),
        shadowMark(limit),
      ),
      behaviour(limit),
    );
  return card(
    { title: "Costs", about: "What one request spends. The first route that matches and has a cost decides" },
    table([...routes, rest], (route) => [...route.match, route.conditions].join(), [
      ["Route", routeName, "fifth"],
      ["Cost", routeCost, "fifth"],
      ["Further limits", ({ limits }) => (limits.length ? limits.map(ownLimit) : muted("none"))],
    ]),
  );
}
