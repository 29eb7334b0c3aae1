// Who is being turned away: bans, refusals and shadow limits.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number } from "../lib/format.js";
import { refresh } from "../lib/live.js";
import { currentRange, selection } from "../lib/place.js";
import { refusalsCard, refusedCallersCard, shadowCard } from "../ui/findings.js";
import { fold } from "../ui/more.js";
import { badge, card, code, empty, heading, input, table } from "../ui/parts.js";
import { rangePicker, selectionBar } from "../ui/traffic.js";
import { addBan } from "./ban-actions.js";
import { liftBan } from "./gateway-actions.js";
import { lookUpNames, showCaller } from "./names.js";
import { buttonFor } from "./role.js";

/** The id of the key that is banned, if it is one. @param {Ban} ban */
const bannedKey = (ban) => /^key:(k_[0-9a-f]+)$/.exec(ban.subject)?.[1] ?? "";

let search = "";

/** @param {number} total */
const banTools = (total) =>
  h(
    "div.tools",
    (total > 10 || search !== "") &&
      input({
        type: "search",
        "aria-label": "Search bans",
        placeholder: "Address or subject",
        value: search,
        oninput: (/** @type {{target: HTMLInputElement}} */ { target }) => {
          search = target.value;
          refresh();
        },
      }),
    buttonFor("admin", "Ban someone", () => addBan()),
  );

/** @param {Ban[]} bans @param {number} total */
function bansCard(bans, total) {
  const [rows, more] = fold("bans", bans, 10);
  const about =
    total > bans.length
      ? `${number(bans.length)} of the ${number(total)} in force`
      : "Shut out by hand, or for being refused too often";
  return card(
    { title: "Bans", about, tools: banTools(total) },
    bans.length === 0
      ? empty(
          "check",
          search ? "No ban matches" : "Nobody is banned",
          "A limit with ",
          code("ban:"),
          " shuts out callers that keep running into it.",
        )
      : table(rows, (ban) => `${ban.subject}\n${ban.limit}`, [
          ["Subject", (ban) => (bannedKey(ban) ? showCaller(bannedKey(ban)) : code(ban.subject))],
          ["Limit", (ban) => (ban.strikes ? badge(ban.limit) : "By hand")],
          ["Offence", (ban) => ban.strikes > 0 && number(ban.strikes), "tight figure"],
          ["Ends in", (ban) => duration(ban.seconds_left), "tight figure"],
          [
            "",
            (ban) =>
              buttonFor("admin", "Lift", () => liftBan(ban), {
                class: "small",
                "aria-label": `Lift the ban on ${ban.subject}`,
              }),
            "tight figure",
          ],
        ]),
    more,
  );
}

export async function refusalsPage() {
  /** @type {[Usage, {bans: Ban[], total: number}]} */
  const [usage, { bans, total }] = await Promise.all([
    get("v1/usage", selection() ?? { range: currentRange() }),
    get("v1/bans", search.trim() ? { search: search.trim() } : {}),
  ]);
  await lookUpNames([
    ...[...usage.refused_by, ...usage.refusals, ...usage.shadow].map(({ caller }) => caller),
    ...bans.map(bannedKey),
  ]);
  return [
    heading("Refusals", "Who is turned away, and who would be", rangePicker()),
    selection() && h("div.card", h("div.selection.active", selectionBar(usage))),
    usage.refused_by.length > 0 && refusedCallersCard(usage, showCaller),
    refusalsCard(usage, showCaller),
    bansCard(bans, total),
    shadowCard(usage, showCaller),
  ];
}
