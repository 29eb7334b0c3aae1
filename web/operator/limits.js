// The configuration in force.

import { h } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { linkTo } from "../lib/place.js";
import { limitsCard, routesCard } from "../ui/limits.js";
import { badge, card, code, heading, muted, table } from "../ui/parts.js";
import { reloadConfiguration } from "./gateway-actions.js";
import { buttonFor } from "./role.js";

/** @param {Status["issuers"][number]} issuer */
function keysState({ keys, read_at, error }) {
  if (error) return [badge(keys ? "using the last good keys" : "no keys", "bad"), h("p.muted", error)];
  return read_at && muted(`Read ${ago(read_at)}`);
}

/** @param {Status["issuers"]} issuers */
function issuersCard(issuers) {
  return card(
    { title: "Token issuers", about: "Their users are callers like issued keys" },
    table(issuers, ({ issuer }) => issuer, [
      ["Issuer", ({ issuer }) => code(issuer)],
      ["Audience", ({ audiences }) => audiences.join(", ")],
      ["Keys", ({ keys }) => String(keys)],
      ["State", keysState],
    ]),
  );
}

/** @param {Webhook} webhook */
function webhookCard(webhook) {
  return card(
    { title: "Webhook", about: "Hears of thresholds, bans and keys that will expire" },
    table([webhook], ({ host }) => host, [
      ["Host", ({ host }) => code(host)],
      ["Waiting", ({ waiting }) => String(waiting)],
      ["Delivered", ({ delivered }) => String(delivered)],
      ["Given up", ({ dropped }) => String(dropped)],
      ["State", ({ failing }) => (failing ? badge("failing, and retrying", "bad") : muted("No trouble"))],
    ]),
  );
}

/** @param {Status} status */
export async function limitsPage(status) {
  const tierCard = (/** @type {Status["tiers"][number]} */ { name, limits }) => {
    const keys = h("a", { href: linkTo("/keys", { tier: name }) }, "See its keys");
    const about = [
      name === status.default_tier && "The default for new keys. ",
      name === status.anonymous_tier && "Anonymous callers are in it. ",
      keys,
    ];
    return limitsCard({ title: `Tier ${name}`, about }, limits);
  };
  return [
    heading(
      "Limits",
      `Weir ${status.version}, started ${ago(status.started_at)}`,
      buttonFor("admin", "Reload configuration", () => reloadConfiguration(status)),
    ),
    status.tiers.map(tierCard),
    status.limits.length > 0 &&
      limitsCard({ title: "On every request", about: "Beside the tier's" }, status.limits),
    routesCard(status.routes, status.cost, status.cost_header ?? undefined),
    status.issuers.length > 0 && issuersCard(status.issuers),
    status.webhook && webhookCard(status.webhook),
    status.built_in_limits.length > 0 &&
      limitsCard(
        { title: "Built in", about: "On failed authentication and CORS preflights" },
        status.built_in_limits,
      ),
  ];
}
