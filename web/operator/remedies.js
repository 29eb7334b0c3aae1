// What a change to one key can and cannot do about its refusals. The gateway's verdict decides.

import { get } from "../lib/api.js";
import { scope, wait } from "../lib/budget.js";
import { h } from "../lib/dom.js";
import { toast } from "../ui/dialog.js";
import { notice } from "../ui/parts.js";
import { remedy } from "../ui/verdict.js";
import { keyPath, named } from "./names.js";

/** The limits that refuse the key now. @param {Key} key */
export async function refusing(key) {
  /** @type {IssuedUsage} */
  const { verdict } = await get(`${keyPath(key.id)}/usage`, { range: "15m" });
  return verdict.limits.filter((gauge) => gauge.binds && gauge.retry_after > 0);
}

/** @param {Gauge} gauge */
export function refusalNotice(gauge) {
  const counted = scope(gauge) && `, counted ${scope(gauge)},`;
  const until = gauge.remedies.includes("wait") ? ` for ${wait(gauge.retry_after)}` : "";
  return notice("warn", h("strong", `“${gauge.name}”${counted} refuses this key${until}. `), remedy(gauge));
}

/**
 * Reports a change that has been made, in a dialog if the key is still refused.
 * @param {Key} key @param {Content} done
 * @returns {Promise<import("../ui/dialog.js").Form | void>}
 */
export async function report(key, done) {
  const gauges = await refusing(key).catch(() => []);
  if (gauges.length === 0) return toast(done);
  return {
    title: ["Still refused: ", named(key)],
    action: "Close",
    body: () => [h("p", done), gauges.map(refusalNotice)],
  };
}
