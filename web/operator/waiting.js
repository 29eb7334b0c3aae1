// Who waits in this gateway and why, how full each upstream's capacity is, and what is running out.

import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { fold } from "../ui/more.js";
import { badge, card, muted } from "../ui/parts.js";
import { showCaller } from "./names.js";

/** @param {string} name */
const upstreamName = (name) => (name === "default" ? "the upstream" : name);

/** @param {number} seconds */
const briefly = (seconds) => (seconds < 1 ? `${Math.round(1000 * seconds)} ms` : duration(seconds));

/** @param {Waiter} waiter */
function why({ reason, cause }) {
  if (reason === "capacity") return `For a turn at ${upstreamName(cause ?? "default")}`;
  if (reason === "leaky_bucket") return `In the queue of ${cause ?? "a leaky bucket"}`;
  return `Slowed as a flood${cause ? `, over ${cause}` : ""}`;
}

/** @param {Capacity} capacity @param {number} inFlight */
function terms({ requests, auto, rate }, inFlight) {
  const seats = requests ? `${number(inFlight)} of ${number(requests)}` : number(inFlight);
  const found = requests ? "auto" : "auto, no limit needed";
  return [`${seats} in flight`, auto && found, rate].filter(Boolean).join(" · ");
}

/** @param {string} name @param {number} share */
function meter(name, share) {
  return h(
    "span.bar",
    { role: "meter", "aria-label": `${name} in use`, "aria-valuenow": Math.round(100 * share), vars: { share } },
    h("span.fill"),
  );
}

const RESOURCE_TITLES = { sockets: "Sockets", connections: "Client connections", buffers: "Buffered bodies" };

/** @param {Resource} resource */
const isScarce = (resource) => resource.used > resource.cap * 0.4 || resource.busy_gave_way > 0;

/** @param {Resource} resource */
function resourceRow({ name, used, cap, busy_gave_way: gaveWay }) {
  const [unit, suffix] = name === "buffers" ? [2 ** 20, " MiB"] : [1, ""];
  return h(
    "li",
    { key: `resource ${name}`, class: used > cap * 0.4 ? "warn" : "good" },
    h("div.split", h("strong.clip", RESOURCE_TITLES[name]), muted(`${number(used / unit)} of ${number(cap / unit)}${suffix}`)),
    meter(RESOURCE_TITLES[name], Math.min(used / cap, 1)),
    gaveWay > 0 && h("small.split", h("span.refusals", `${number(gaveWay)} gave way so far`)),
  );
}

/** @param {Capacity} capacity */
function capacityRow(capacity) {
  const inFlight = capacity.in_flight + capacity.in_flight_elsewhere;
  const waiting = capacity.waiting + capacity.waiting_elsewhere;
  const share = capacity.requests ? Math.min(inFlight / capacity.requests, 1) : 0;
  const name = capacity.name === "default" ? "Upstream" : capacity.name;
  return h(
    "li",
    { key: capacity.name, class: waiting > 0 ? "warn" : "good" },
    h("div.split", h("strong.clip", name), muted(terms(capacity, inFlight))),
    capacity.requests !== null && meter(name, share),
    h(
      "small.split",
      h("span.outlook", waiting > 0 ? `${number(waiting)} waiting` : "Nobody waits"),
      capacity.refused > 0 && h("span.refusals", `${number(capacity.refused)} got 503 so far`),
    ),
  );
}

/** @param {Waiter} waiter */
function waiterRow(waiter) {
  const { caller, account, tier, reason, cause, requests, longest_wait: longest } = waiter;
  return h(
    "li",
    { key: [caller, reason, cause].join("\n") },
    h(
      "div.split",
      h("span.who", showCaller(caller), badge(tier), account && muted(h("bdi", account))),
      h("span.figure", `${number(requests)} waiting`),
    ),
    h("small.split", muted(why(waiter)), muted(`up to ${briefly(longest)}`)),
  );
}

/** Nothing, where there is no capacity, nobody waits and nothing is scarce. @param {Waiting} waiting */
export function waitingCard({ callers, capacities, resources }) {
  const scarce = resources.filter(isScarce);
  if (callers.length + capacities.length + scarce.length === 0) return null;
  const [rows, more] = fold("waiting", callers, 5);
  return card(
    { title: "Who waits", about: "Now, at this gateway" },
    h("ul.rows.waiting", scarce.map(resourceRow), capacities.map(capacityRow), rows.map(waiterRow)),
    more,
  );
}
