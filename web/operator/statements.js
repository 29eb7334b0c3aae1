// Statements for the operator: everybody's, an account's, or one caller's.

import { h } from "../lib/dom.js";
import { heading } from "../ui/parts.js";
import { loadStatement, statementCard, tokensCard } from "../ui/statement.js";
import { lookUpNames, showAccount, showCaller } from "./names.js";

const PATH = "v1/statements";

/** @type {import("../ui/statement.js").Links} */
const links = { account: showAccount, key: (caller) => (caller === "anonymous" ? caller : showCaller(caller)) };

/** @param {StatementLine[] | string} lines */
const prepare = (lines) => lookUpNames(typeof lines === "string" ? [] : lines.map(({ key }) => key ?? ""));

const source = { path: PATH, top: 100, links, prepare };

export async function statementsPage() {
  return [
    heading("Statements", "What each account, key and model spent, for 400 days."),
    await statementCard({ ...source, groupings: ["account", "key", "model", "day"] }),
  ];
}

/** @param {string} account */
export const accountStatement = (account) =>
  statementCard({ ...source, filter: { account }, groupings: ["day", "key", "model"], hasCycles: true });

/** @param {Status} status @param {import("../lib/api.js").Query} filter @param {Grouping[]} groupings */
export async function tokensCards(status, filter, groupings) {
  if (!status.meters_tokens) return null;
  const cards = await Promise.all(
    groupings.map(async (by) => {
      const lines = await loadStatement(PATH, { ...filter, by, top: 20 });
      await prepare(lines);
      return tokensCard(lines, by, links);
    }),
  );
  return cards.some(Boolean) && (cards.length > 1 ? h("div.pair", cards) : cards);
}
