import { outlook, scope, tone } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { amount, brief, percent, rate } from "../lib/format.js";
import { badge, muted } from "./parts.js";

/** @param {Gauge} budget */
const meterProps = (budget) => ({
  role: "meter",
  "aria-label": `${budget.name} spent`,
  "aria-valuenow": Math.round(100 * budget.spent),
  vars: { share: budget.spent },
});

/** @param {Gauge} budget */
const left = (budget) =>
  `${amount(budget, Math.max(0, budget.remaining), brief)} of ${amount(budget, budget.limit, brief)} left`;

/** Two limits may have one name. @param {Gauge} budget */
const identity = ({ name, kind, window, per, on_routes: onRoutes }) =>
  [name, kind, window, per, onRoutes].join();

/** An order that holds still as budgets are spent. @param {Gauge[]} budgets */
export const inSteadyOrder = (budgets) =>
  [...budgets].sort(
    (a, b) =>
      Number(a.on_routes) - Number(b.on_routes) || a.window - b.window || a.name.localeCompare(b.name),
  );

/** A budget on one line. @param {Gauge} budget */
export function meter(budget) {
  return h(
    "div.meter",
    { key: identity(budget), class: tone(budget), title: `${rate(budget)}: ${left(budget)}` },
    h("span.clip", budget.name),
    h("span.bar", meterProps(budget), h("span.fill")),
    h("span.figure", percent(budget.spent, 1)),
  );
}

/** @param {Gauge} budget @param {Content} action */
function gauge(budget, action) {
  const circle = { cx: 32, cy: 32, r: 28, pathLength: 1 };
  return h(
    "div.card.gauge",
    { key: identity(budget), class: tone(budget) },
    h(
      "div.ring",
      meterProps(budget),
      h("svg", { viewBox: "0 0 64 64" }, h("circle", circle), budget.spent > 0 && h("circle.fill", circle)),
      h("span", percent(budget.spent, 1)),
    ),
    h(
      "div",
      h("h3", budget.name, " ", muted(rate(budget)), budget.shadow && badge("shadow")),
      h("p", left(budget), scope(budget) && muted(` ${scope(budget)}`)),
      h("p.outlook", outlook(budget)),
    ),
    action,
  );
}

/** @param {Gauge[]} budgets @param {(budget: Gauge) => Content} [action] */
export const gauges = (budgets, action) =>
  h(
    "section.gauges",
    { "aria-label": "Budgets" },
    inSteadyOrder(budgets).map((budget) => gauge(budget, action?.(budget))),
  );
