// The page for a key's holder. It shares an origin with the API behind the gateway, whose own pages could
// read anything stored, so the key stays in memory.

import { get } from "../lib/api.js";
import { distinct, wait } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { gauges } from "../ui/gauges.js";
import { limitsCard, routesCard } from "../ui/limits.js";
import { badge, code, heading } from "../ui/parts.js";
import { callerReport } from "../ui/report.js";
import { start } from "../ui/shell.js";
import { forgetStatements, loadStatement, statementCard, tokensCard } from "../ui/statement.js";
import { loadRange, rangePicker } from "../ui/traffic.js";
import { verdict } from "../ui/verdict.js";

/** @param {string | null} url */
function supportLink(url) {
  if (!url || !/^(https?|mailto):/i.test(url)) return null;
  return h("a.button", { href: url, target: "_blank", rel: "noreferrer" }, "Ask for a higher limit");
}

async function load() {
  /** @type {OwnUsage[]} */
  const [own, part] = await loadRange((query) => get("usage", query));
  const { key } = own;
  const limits = distinct([...own.budgets, ...own.limits]);
  const [models, statement] = own.has_statement
    ? await Promise.all([
        loadStatement("statement", { by: "model" }),
        statementCard({ path: "statement", groupings: ["day", "model"], hasCycles: true }),
      ])
    : [[], null];
  const about = key && [badge(key.tier), code(key.id), key.expires_at && `Expires ${moment(key.expires_at)}`];
  return [
    heading(key?.name || (key ? "Your key" : "Your usage"), h("span.facts", about), supportLink(own.support_url), rangePicker()),
    verdict(own),
    gauges(own.verdict.limits),
    tokensCard(models, "model"),
    callerReport(own.usage, part.usage),
    statement,
    limitsCard(
      { title: "Your limits", about: "A request passes only if every limit on it has room" },
      limits,
    ),
    routesCard(own.routes, own.cost),
  ];
}

/** @param {import("../lib/api.js").ApiError} error */
function rejection({ status, message, limits, retryAfter }) {
  if (!limits.includes("failed-auth")) return status === 401 ? message : null;
  return `Too many wrong keys have come from your address. Check yours, and try again in ${wait(retryAfter)}.`;
}

start({
  name: "Rate limit usage",
  load,
  rejection,
  remember: forgetStatements,
  signIn: {
    title: "See what spends your budget",
    about: "Your limits, what is left of them, and the endpoints and lines of code that use them.",
    label: "API key",
    action: "Show my usage",
    hint: "Looking spends nothing. The key goes only to this API, and this page does not store it.",
  },
});
