// The configuration in force.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { linkTo } from "../lib/place.js";
import { openDialog, toast } from "../ui/dialog.js";
import { limitsCard, routesCard } from "../ui/limits.js";
import { button, heading } from "../ui/parts.js";

function reload() {
  openDialog({
    title: "Reload the configuration?",
    action: "Reload",
    body: () =>
      h(
        "p",
        "The gateway reads its file again without dropping a request. A file with a mistake changes nothing.",
      ),
    submit: () => send("POST", "v1/reload").then(() => toast("The configuration is reloaded.")),
  });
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
      button("Reload configuration", reload),
    ),
    status.tiers.map(tierCard),
    status.limits.length > 0 &&
      limitsCard({ title: "On every request", about: "Beside the tier's" }, status.limits),
    routesCard(status.routes, status.cost, status.cost_header ?? undefined),
    status.built_in_limits.length > 0 &&
      limitsCard(
        { title: "Built in", about: "On failed authentication and CORS preflights" },
        status.built_in_limits,
      ),
  ];
}
