// One caller: an issued key, or anyone else.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { date, moment } from "../lib/format.js";
import { gauges } from "../ui/gauges.js";
import { badge, code, heading, notice } from "../ui/parts.js";
import { callerReport } from "../ui/report.js";
import { loadRange, rangePicker } from "../ui/traffic.js";
import { verdict } from "../ui/verdict.js";
import { historyLink } from "./audit.js";
import { addBan } from "./ban-actions.js";
import { liftBan } from "./gateway-actions.js";
import { editKey, resetKey, revokeKey, rotateKey } from "./key-actions.js";
import { changeLimits } from "./key-limits.js";
import { ownBadges, statusBadge, tierBadge } from "./keys.js";
import { keyName, keyPath, learnNames, lookUpNames, showAccount, showCaller } from "./names.js";
import { buttonFor } from "./role.js";
import { tokensCards } from "./statements.js";

/** @param {Key} key */
function facts(key) {
  const notes = [
    `Created ${date(key.created_at)}`,
    key.expires_at && `${key.status === "expired" ? "Expired" : "Expires"} ${moment(key.expires_at)}`,
    key.grace_until && `The old secret works until ${moment(key.grace_until)}`,
  ];
  return h(
    "span.facts",
    [statusBadge(key), tierBadge(key), ownBadges(key), code(key.id)],
    key.scopes.map((scope) => badge(`scope ${scope}`)),
    key.account && h("span.clip.account", { title: key.account }, "Account ", h("bdi", showAccount(key.account))),
    notes.filter(Boolean).join(" · "),
  );
}

/** @param {string} subject @param {Verdict} verdict */
const banButton = (subject, { ban }) =>
  ban
    ? buttonFor("admin", "Lift the ban", () => liftBan(ban))
    : buttonFor("admin", "Ban", () => addBan(subject), { class: "caution" });

/** @param {Status} status @param {IssuedUsage} standing */
function actions(status, { key, verdict: judged }) {
  return h(
    "div.tools.actions",
    buttonFor("keys", "Change tier or limits", () => changeLimits(status, key), { class: "primary" }),
    buttonFor("keys", "Edit", () => editKey(key)),
    buttonFor("keys", "Reset", () => resetKey(key)),
    buttonFor("keys", "Rotate", () => rotateKey(status, key)),
    banButton(key.id, judged),
    historyLink(key.id),
    buttonFor("keys", "Revoke", () => revokeKey(key), { class: "caution" }),
  );
}

/** @param {Pace} standing */
const lookUpSpenders = (standing) =>
  lookUpNames(standing.verdict.limits.at(0)?.spenders?.callers.map(({ name }) => name) ?? []);

/** @param {Status} status @param {string} id */
export async function keyPage(status, id) {
  /** @type {IssuedUsage[]} */
  const [standing, part] = await loadRange((query) => get(`${keyPath(id)}/usage`, query));
  const { key, usage } = standing;
  learnNames([key]);
  await lookUpSpenders(standing);
  const raise = (/** @type {Gauge} */ budget) =>
    budget.remedies.includes("raise") &&
    buttonFor("keys", "Raise", () => changeLimits(status, key, budget.name), {
      class: "small",
      "aria-label": `Raise ${budget.name}`,
    });
  return [
    heading(keyName(key), facts(key), rangePicker()),
    key.status === "revoked" ? h("div.tools.actions", historyLink(key.id)) : actions(status, standing),
    key.status === "active" && [
      key.account_suspended
        ? notice("bad", "This key gets 403: its account, ", showAccount(key.account), ", is suspended.")
        : verdict(standing, showCaller),
      gauges(standing.verdict.limits, raise),
    ],
    await tokensCards(status, { key: key.id, account: key.account }, ["model"]),
    callerReport(usage, part.usage),
  ];
}

/** @param {Status} status @param {string} caller */
export async function callerPage(status, caller) {
  /** @type {CallerUsage[]} */
  const [standing, part] = await loadRange((query) =>
    get(`v1/callers/${encodeURIComponent(caller)}/usage`, query),
  );
  await lookUpSpenders(standing);
  const suspended = standing.verdict.suspended_account;
  return [
    heading(
      caller,
      "A caller without an issued key. Create one to give it limits of its own.",
      rangePicker(),
    ),
    h("div.tools.actions", banButton(caller, standing.verdict)),
    suspended
      ? notice("bad", "This user gets 403: their account, ", showAccount(suspended), ", is suspended.")
      : verdict(standing, showCaller),
    gauges(standing.verdict.limits),
    /^(user|subject):/.test(caller) && (await tokensCards(status, { key: caller }, ["model"])),
    callerReport(standing.usage, part.usage),
  ];
}
