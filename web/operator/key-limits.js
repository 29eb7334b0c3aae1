// The dialog that changes one key's tier and its own rates. The gateway does every sum.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "../ui/dialog.js";
import { badge, button, field, input, muted, notice } from "../ui/parts.js";
import { preview, tierField } from "./key-actions.js";
import { keyPath, named } from "./names.js";
import { refusalNotice, refusing, report } from "./remedies.js";

/** Starts the name of a rate's field, which must not be mistaken for the tier's. */
export const RATE = "limit:";

/** @param {import("../ui/dialog.js").Edits} edits */
export function limitChanges({ tier, ...rates }) {
  const limits = Object.entries(rates).map(([name, rate]) => [name.slice(RATE.length), rate || null]);
  return { tier, limits: Object.fromEntries(limits) };
}

/** @param {KeyRate} rate */
function ownNote({ usual, own, own_applies: applies, own_is_lower: isLower }) {
  if (own === null) return null;
  if (!applies) return muted("This tier has no such limit. The rate is kept for one that has.");
  if (!isLower) return muted(`In place of the tier's ${usual}.`);
  return h("span.warning", `Lower than the tier's ${usual}, and it overrides that. Empty it for the tier's.`);
}

/**
 * @param {Key} key @param {KeyRate} rate @param {import("../ui/dialog.js").View<unknown>} view
 * @param {boolean} autofocus
 */
function rateField(key, rate, { edits, revise }, autofocus) {
  const name = RATE + rate.name;
  /** @param {string} factor */
  const multiply = (factor) =>
    revise(async ({ tier, [name]: typed }) => {
      const { rates } = await preview(key, limitChanges({ tier, ...(typed !== undefined && { [name]: typed }) }));
      return { [name]: rates.find((other) => other.name === rate.name)?.times[factor] ?? "" };
    });
  return h(
    "div.rate",
    { key: name },
    field(
      [rate.name, rate.own !== null && badge("its own", "own")],
      input({ name, value: edits[name] ?? rate.own, placeholder: rate.usual, autofocus }),
    ),
    Object.keys(rate.times).map((factor) =>
      button(`×${factor}`, () => multiply(factor), {
        "aria-label": `Multiply ${rate.name} by ${factor}`,
        disabled: rate.usual === null,
      }),
    ),
    h("small", ownNote(rate)),
  );
}

/** @param {Status} status @param {Key} key @param {string} [focus] the limit to start in */
export function changeLimits(status, key, focus) {
  const refusals = refusing(key).catch(() => []);
  openDialog({
    title: ["Limits of ", named(key)],
    action: "Apply",
    look: async (edits) => ({ ...(await preview(key, limitChanges(edits))), gauges: await refusals }),
    body: (view) => {
      const { edits, facts, doubt } = view;
      if (!facts) return doubt ? notice("bad", doubt) : muted("Loading…");
      return [
        facts.gauges
          .filter(({ remedies }) => !remedies.includes("raise"))
          .map(refusalNotice),
        tierField(status, edits.tier ?? facts.tier, !facts.rates.some(({ name }) => name === focus)),
        key.account_tier &&
          h("small.warning", { key: "account" }, `The tier in force is its account's, ${key.account_tier}.`),
        facts.rates.map((rate) => rateField(key, rate, view, rate.name === focus)),
        h(
          "small",
          { key: "hint", class: doubt ? "warning" : "muted", "aria-live": "polite" },
          doubt ||
            "Write a rate such as 50000/h or 50/s,burst=200, or leave it empty for the tier's. What was spent stays spent.",
        ),
      ];
    },
    submit: async (edits) => {
      if (Object.keys(edits).length === 0) return;
      await send("PATCH", keyPath(key.id), limitChanges(edits));
      return report(key, ["The new limits of ", named(key), " are in force."]);
    },
  });
}
