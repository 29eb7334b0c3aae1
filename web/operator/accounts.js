// The list of accounts, and one account.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { linkTo, place } from "../lib/place.js";
import { gauges } from "../ui/gauges.js";
import { badge, button, card, code, empty, heading, muted, notice, table } from "../ui/parts.js";
import { callerReport } from "../ui/report.js";
import { loadRange, rangePicker } from "../ui/traffic.js";
import { changeAccount, editBilling, resetAccount, resumeAccount, suspendAccount } from "./account-actions.js";
import { historyLink } from "./audit.js";
import { keyTable, ownBadges, statusBadge } from "./keys.js";
import { clearAll, filters, PAGE_SIZE, pageLinks, searched } from "./list.js";
import { accountPath, learnNames, showAccount } from "./names.js";
import { buttonFor } from "./role.js";
import { accountStatement } from "./statements.js";

const KEYS_SHOWN = 10;

/** @param {Account} account */
const billing = ({ billing_day: day, time_zone: zone }) => [day && `day ${day}`, zone].filter(Boolean).join(", ");

/** @param {Account[]} accounts */
function accountTable(accounts) {
  return table(accounts, ({ name }) => name, [
    ["Account", ({ name }) => showAccount(name), "name"],
    [
      "Tier",
      (account) => h("span.facts", account.tier ? badge(account.tier) : muted("each caller's"), ownBadges(account)),
    ],
    ["Status", statusBadge, "tight"],
    ["Billing", (account) => muted(billing(account) || "not set"), "tight spare"],
  ]);
}

/** @param {boolean} isFiltered */
const noAccounts = (isFiltered) =>
  isFiltered
    ? empty("search", "No account matches", button("Clear the search and filters", clearAll))
    : empty("key", "No accounts yet", "One appears when a key or a token names it: ", code("weir key create --account NAME"));

/** @param {Status} status */
export async function accountsPage(status) {
  const search = searched();
  const { query } = place();
  const kept = { tier: query.tier, status: query.status };
  /** @type {{accounts: Account[], next: string | null}} */
  const { accounts, next } = await get("v1/accounts", { ...kept, search, limit: PAGE_SIZE, cursor: query.cursor });
  return [
    heading("Accounts", "The customers that keys and tokens belong to."),
    h(
      "section.card",
      { "aria-label": "Accounts" },
      filters(status, "Search accounts", "Search by name", ["active", "suspended"]),
      accounts.length > 0 ? accountTable(accounts) : noAccounts(Boolean(search || kept.tier || kept.status)),
    ),
    pageLinks(kept, next),
  ];
}

/** @param {Account} account */
function facts(account) {
  return h(
    "span.facts",
    [statusBadge(account), account.tier && badge(account.tier), ownBadges(account)],
    [plural(account.active_keys ?? 0, "active key"), billing(account) && `Billing: ${billing(account)}`]
      .filter(Boolean)
      .join(" · "),
  );
}

/** @param {Status} status @param {Account} account */
function actions(status, account) {
  return h(
    "div.tools.actions",
    buttonFor("keys", "Change tier or limits", () => changeAccount(status, account), { class: "primary" }),
    buttonFor("keys", "Billing", () => editBilling(account)),
    buttonFor("keys", "Reset", () => resetAccount(account)),
    historyLink(account.name),
    account.status === "suspended"
      ? buttonFor("keys", "Resume", () => resumeAccount(account))
      : buttonFor("keys", "Suspend", () => suspendAccount(account), { class: "caution" }),
  );
}

/** @param {Status} status @param {string} account @param {{keys: Key[], next: string | null}} page */
function keysCard(status, account, { keys, next }) {
  return card(
    { title: "Keys", tools: next && h("a.button", { href: linkTo("/keys", { account }) }, "All its keys") },
    keys.length > 0 ? keyTable(status, keys, false) : empty("key", "No keys", "No issued key is in this account."),
  );
}

/** @param {AccountUsage} standing */
function budgets({ account, tier, budgets: list }) {
  if (list.length === 0)
    return h("p.muted", `The tier ${tier} meets no limit with `, code("per: account"), ", so the account has no budget of its own.");
  return [gauges(list), !account.tier && h("small.muted", `At the rates of ${tier}. The account has no tier, so each caller's applies.`)];
}

/** @param {Status} status @param {string} name */
export async function accountPage(status, name) {
  /** @type {[AccountUsage[], {keys: Key[], next: string | null}, Content]} */
  const [[standing, part], page, statement] = await Promise.all([
    loadRange((query) => /** @type {Promise<AccountUsage>} */ (get(`${accountPath(name)}/usage`, query))),
    get("v1/keys", { account: name, limit: KEYS_SHOWN }),
    accountStatement(name),
  ]);
  const { account } = standing;
  learnNames(page.keys);
  return [
    heading(name, facts(account), rangePicker()),
    actions(status, account),
    account.status === "suspended" && notice("bad", "Suspended: all of its keys and tokens get 403."),
    budgets(standing),
    keysCard(status, name, page),
    statement,
    standing.partial && notice("warn", "It has more than 50 callers. The usage below is that of 50 of them."),
    callerReport(standing.usage, part.usage),
  ];
}
