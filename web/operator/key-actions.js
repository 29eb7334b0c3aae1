// The dialogs that create a key and look after it.

import { get, send, withQuery } from "../lib/api.js";
import { find, h } from "../lib/dom.js";
import { duration, moment, rate, secondsUntil } from "../lib/format.js";
import { openDialog, toast } from "../ui/dialog.js";
import { button, code, field, input, notice, select } from "../ui/parts.js";
import { gatewayUrl, keyPath, named } from "./names.js";
import { refusalNotice, refusing, report } from "./remedies.js";

/** @typedef {import("../ui/dialog.js").Edits} Edits */

/** Seconds, and their label. */
const GRACES = [
  ["3600", "In an hour"],
  ["86400", "In a day"],
  ["604800", "In a week"],
  ["0", "At once"],
];

/** What `fields` would mean for a key, or for a new one. @param {Key | null} key @param {object} fields
 * @returns {Promise<KeyPreview>} */
export const preview = (key, fields) => send("POST", withQuery("v1/key-preview", { id: key?.id }), fields);

/** @param {Status} status */
export const tierOptions = (status) =>
  status.tiers.map(({ name, limits }) => [
    name,
    limits.length > 0 ? `${name} (${limits.map(rate).join(" and ")})` : name,
  ]);

/** @param {Status} status @param {string} value @param {boolean} [autofocus] */
export function tierField(status, value, autofocus) {
  const control = select({ name: "tier", value, autofocus }, tierOptions(status));
  return h("div", { key: "tier" }, field("Tier", control));
}

/** @param {Key} [key] */
const nameFields = (key) => [
  field("Name", input({ name: "name", value: key?.name, placeholder: "Billing service", dir: "auto" })),
  field(
    "Account",
    input({ name: "account", value: key?.account, dir: "auto" }),
    "Keys in one account share its per-account limits.",
  ),
  field(
    "Scopes",
    input({ name: "scopes", value: key?.scopes.join(" "), placeholder: "none" }),
    "What routes may ask for, with spaces between: admin orders:read",
  ),
];

/** @param {string | null} time RFC 3339 */
function expiry(time) {
  if (!time) return "It never expires.";
  const utc = moment(time) === moment(time, "UTC") ? "" : ` (${moment(time, "UTC")})`;
  const left = secondsUntil(Date.parse(time) / 1000);
  return left > 0
    ? `It expires in ${duration(left)}: ${moment(time)}${utc}.`
    : `It expired on ${moment(time)}.`;
}

/** @param {import("../ui/dialog.js").View<KeyPreview>} view @param {string} placeholder */
function expiryField({ facts, doubt }, placeholder) {
  const meaning = doubt ? h("span.warning", doubt) : facts && h("strong", expiry(facts.expires_at));
  return field("Expires", input({ name: "expires", placeholder }), [
    h("p", "A duration such as 90d, a date, or never."),
    h("p.meaning", { "aria-live": "polite" }, meaning),
  ]);
}

/** An empty expiry changes nothing. @param {Edits} edits */
const expiresOf = ({ expires }) => ({ expires: expires || undefined });

/** The edits as the API takes them. @param {Edits} edits */
const fieldsOf = (edits) => ({ ...edits, ...expiresOf(edits), scopes: edits.scopes?.split(/\s+/) });

/** @param {Status} status @param {Key & {key: string}} key @returns {import("../ui/dialog.js").Form} */
function secretForm(status, key) {
  const copy = async () => {
    getSelection()?.selectAllChildren(find(".secret code"));
    // The clipboard exists only under HTTPS and on localhost. Elsewhere the secret is left selected.
    if (!isSecureContext) return;
    await navigator.clipboard.writeText(key.key);
    find(".secret button").textContent = "Copied";
  };
  const url = gatewayUrl(status);
  return {
    title: ["The secret for ", named(key)],
    action: "I have saved it",
    insist: "Closing this would lose the secret. Save it, then press “I have saved it”.",
    body: () => [
      notice("warn", "Save it now. Only its digest is stored, so it cannot be shown again."),
      h("div.secret", code(key.key), button(isSecureContext ? "Copy" : "Select", copy)),
      key.expires_at && h("p.muted", expiry(key.expires_at)),
      h(
        "p.muted",
        "Its holder can follow its usage at ",
        url ? code(`${url}/_weir/`) : [code("/_weir/"), " on your API's address"],
        ".",
      ),
    ],
  };
}

/** @param {Status} status */
export function createKey(status) {
  openDialog({
    title: "Create a key",
    action: "Create",
    unanswered: "The key may exist all the same, with a secret that nobody has. If Keys lists it, rotate it.",
    look: (edits) => preview(null, expiresOf(edits)),
    body: (view) => [nameFields(), tierField(status, status.default_tier), expiryField(view, "never")],
    submit: async (edits) =>
      secretForm(status, await send("POST", "v1/keys", { tier: status.default_tier, ...fieldsOf(edits) })),
  });
}

/** @param {Key} key */
export function editKey(key) {
  openDialog({
    title: ["Edit ", named(key)],
    action: "Save",
    look: (edits) => preview(key, expiresOf(edits)),
    body: (view) => [nameFields(key), expiryField(view, "unchanged")],
    submit: async (edits) => {
      /** @type {Key} */
      const saved = await send("PATCH", keyPath(key.id), fieldsOf(edits));
      toast(edits.expires ? `Saved. ${expiry(saved.expires_at)}` : "Saved.");
    },
  });
}

/** @param {Key} key @param {number} grace in seconds */
function rotationWarnings({ grace_until: until }, grace) {
  const cutsShort = until !== null && secondsUntil(Date.parse(until) / 1000) > grace;
  return [
    cutsShort &&
      notice(
        "warn",
        `An earlier secret was to work until ${moment(until)}. This rotation cuts that short: it stops `,
        grace > 0 ? `in ${duration(grace)} too.` : "at once too.",
      ),
    grace === 0 && notice("warn", "Requests with the old secret get 401 from now on. This cannot be undone."),
  ];
}

/** @param {Status} status @param {Key} key */
export function rotateKey(status, key) {
  const graceOf = (/** @type {Edits} */ edits) => Number(edits.grace ?? GRACES[0][0]);
  openDialog({
    title: ["Rotate ", named(key)],
    action: "Rotate",
    unanswered:
      "The key may have been rotated all the same. Then its old secret stops working as you chose, and nobody has the new one. Rotate again to get a secret.",
    look: () => /** @type {Promise<Key>} */ (get(keyPath(key.id))),
    body: ({ edits, facts = key }) => [
      h("p", "The key gets a new secret, and keeps its budgets and its history."),
      field("The old secret stops working", select({ name: "grace" }, GRACES)),
      rotationWarnings(facts, graceOf(edits)),
    ],
    submit: async (edits) =>
      secretForm(status, await send("POST", `${keyPath(key.id)}/rotate`, { grace: `${graceOf(edits)}s` })),
  });
}

/** @param {Key} key */
export function resetKey(key) {
  openDialog({
    title: ["Reset ", named(key), "?"],
    action: "Reset",
    look: () => refusing(key),
    body: ({ facts = [] }) => [
      h("p", "Its own budgets are refilled, and the bans that its limits set are lifted."),
      h("p", "Budgets that it shares stay as they are."),
      facts
        .filter(({ remedies }) => !remedies.includes("reset"))
        .map(refusalNotice),
    ],
    submit: async () => {
      await send("POST", `${keyPath(key.id)}/reset`);
      return report(key, ["The budgets that ", named(key), " has to itself are full again."]);
    },
  });
}

/** @param {Key} key */
export function revokeKey(key) {
  openDialog({
    title: ["Revoke ", named(key), "?"],
    action: "Revoke",
    danger: true,
    unanswered: "The key may have been revoked all the same. Revoking it again does no harm.",
    body: () =>
      h(
        "p",
        "Every request with ",
        code(key.id),
        " will get 401. This cannot be undone. To replace a leaked secret, rotate the key instead.",
      ),
    submit: () => send("POST", `${keyPath(key.id)}/revoke`).then(() => toast([named(key), " is revoked."])),
  });
}
