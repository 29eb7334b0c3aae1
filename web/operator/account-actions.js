// The dialogs that look after an account.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { rate } from "../lib/format.js";
import { openDialog, toast } from "../ui/dialog.js";
import { field, input, muted, select } from "../ui/parts.js";
import { tierOptions } from "./key-actions.js";
import { limitChanges, RATE } from "./key-limits.js";
import { accountPath } from "./names.js";

/** @param {Account} account */
const named = (account) => h("bdi", account.name);

/**
 * The limits that it can have its own rate for, by name, each with the usual rate if there is just one.
 * @param {Status} status @param {Account} account @param {string} tier "" for any
 */
function accountLimits(status, account, tier) {
  const tiers = status.tiers.filter(({ name }) => !tier || name === tier);
  const all = [...tiers, status, ...status.routes].flatMap(({ limits }) => limits);
  /** @type {Map<string, string>} */
  const usual = new Map();
  for (const limit of all.filter(({ per }) => per.split(/, ?/).includes("account"))) {
    const agrees = (usual.get(limit.name) ?? rate(limit)) === rate(limit);
    usual.set(limit.name, agrees ? rate(limit) : "the tier's");
  }
  for (const name of Object.keys(account.limits)) if (!usual.has(name)) usual.set(name, "not in this tier");
  return [...usual];
}

/** @param {Status} status @param {Account} account */
export function changeAccount(status, account) {
  openDialog({
    title: ["Limits of ", named(account)],
    action: "Apply",
    body: ({ edits }) => {
      const tier = edits.tier ?? account.tier ?? "";
      const options = [["", "None: each key's or token's own"], ...tierOptions(status)];
      const rates = accountLimits(status, account, tier).map(([name, placeholder]) => {
        const value = edits[RATE + name] ?? account.limits[name];
        return h("div", { key: RATE + name }, field(name, input({ name: RATE + name, value, placeholder })));
      });
      const hint = "Write a rate such as 5M/month, or leave it empty for the tier's. What was spent stays spent.";
      return [
        h(
          "div",
          { key: "tier" },
          field("Tier", select({ name: "tier", value: tier }, options), "It moves all of the account's keys and tokens."),
        ),
        rates,
        h("small", { key: "hint" }, muted(rates.length > 0 ? hint : "No limit of this tier is counted per account.")),
      ];
    },
    submit: async (edits) => {
      if (Object.keys(edits).length === 0) return;
      await send("PATCH", accountPath(account.name), limitChanges(edits));
      toast(["The new limits of ", named(account), " are in force."]);
    },
  });
}

/** @param {Account} account */
export function editBilling(account) {
  openDialog({
    title: ["Billing of ", named(account)],
    action: "Save",
    body: () => [
      field(
        "Billing day",
        input({ name: "day", type: "number", min: 1, max: 31, value: account.billing_day?.toString() }),
        "A day of the month, from 1 to 31.",
      ),
      field("Time zone", input({ name: "zone", value: account.time_zone }), "A name such as Europe/Kyiv."),
    ],
    submit: async ({ day, zone }) => {
      const billingDay = day === "" ? null : day && Number(day);
      await send("PATCH", accountPath(account.name), { billing_day: billingDay, time_zone: zone });
      toast("Saved.");
    },
  });
}

/** @param {string} action @param {string} meaning @param {string} outcome @param {boolean} [danger] */
const confirmed = (action, meaning, outcome, danger) => (/** @type {Account} */ account) =>
  openDialog({
    title: [`${action} `, named(account), "?"],
    action,
    danger,
    body: () => h("p", meaning),
    submit: async () => {
      await send("POST", `${accountPath(account.name)}/${action.toLowerCase()}`);
      toast([named(account), outcome]);
    },
  });

export const resetAccount = confirmed(
  "Reset",
  "The budgets that are counted per account are refilled, and their bans lifted. Each key's own stay as they are.",
  " has full budgets again.",
);

export const suspendAccount = confirmed(
  "Suspend",
  "Every request with one of its keys or tokens gets 403, until you resume it.",
  " is suspended.",
  true,
);

export const resumeAccount = confirmed("Resume", "Its keys and tokens work again at once.", " is active again.");
