// The operator's dashboard, on the admin address.

import { get, useCredential } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { linkTo, place } from "../lib/place.js";
import { code, empty, notice } from "../ui/parts.js";
import { start } from "../ui/shell.js";
import { forgetStatements } from "../ui/statement.js";
import { accountPage, accountsPage } from "./accounts.js";
import { auditPage } from "./audit.js";
import { callerPage, keyPage } from "./caller.js";
import { keysPage } from "./keys.js";
import { limitsPage } from "./limits.js";
import { forgetSearch } from "./list.js";
import { overviewPage } from "./overview.js";
import { refusalsPage } from "./refusals.js";
import { useRole } from "./role.js";
import { statementsPage } from "./statements.js";

const TOKEN_ITEM = "weir-token";

/** @type {Record<string, {label: string, page: (status: Status) => Promise<Content>}>} */
const SECTIONS = {
  "/": { label: "Overview", page: overviewPage },
  "/keys": { label: "Keys", page: keysPage },
  "/accounts": { label: "Accounts", page: accountsPage },
  "/statements": { label: "Statements", page: statementsPage },
  "/refusals": { label: "Refusals", page: refusalsPage },
  "/limits": { label: "Limits", page: limitsPage },
  "/audit": { label: "Audit", page: auditPage },
};

let shownKind = "";

/** @param {Status} status */
function page(status) {
  const { path } = place();
  const [, kind, id] = path.split("/");
  if (kind !== shownKind) forgetSearch();
  shownKind = kind;
  if (kind === "accounts" && id) return accountPage(status, decodeURIComponent(id));
  if (kind === "keys" && id) return keyPage(status, decodeURIComponent(id));
  if (kind === "callers" && id) return callerPage(status, decodeURIComponent(id));
  if (Object.hasOwn(SECTIONS, path)) return SECTIONS[path].page(status);
  return empty("search", "There is no such page", h("a", { href: linkTo("/") }, "Go to the overview"));
}

async function load() {
  /** @type {Status} */
  const status = await get("v1/status");
  useRole(status.token.role);
  return [
    status.store_failing &&
      notice(
        "bad",
        "The store is failing, so changes and history may not be saved. The gateway's log says why.",
      ),
    status.shadow &&
      notice(
        "warn",
        "Nobody is being refused: the gateway only observes. Start it without ",
        code("--shadow"),
        " to enforce its limits.",
      ),
    await page(status),
  ];
}

function navigation() {
  const current = `/${place().path.split("/")[1]}`;
  return h(
    "nav",
    Object.entries(SECTIONS).map(([path, { label }]) =>
      h("a", { href: linkTo(path), "aria-current": path === current && "page" }, label),
    ),
  );
}

/** Keeps the token for as long as this tab is open. @param {string} token */
function remember(token) {
  sessionStorage.setItem(TOKEN_ITEM, token);
  forgetSearch();
  forgetStatements();
}

/** The token in a sign-in link, or null. @param {string} link */
const tokenIn = (link) => new URLSearchParams(link.split("#")[1]).get("token");

/** @param {import("../lib/api.js").ApiError} error */
function rejection({ status }) {
  if (status === 429)
    return "Too many wrong tokens have come from your address. Check it, and try again shortly.";
  return status === 401 ? "It is not this gateway's admin token, and an API key will not do." : null;
}

/** A sign-in link has the token in its fragment, which no server sees. It must not stay in the address bar. */
function takeToken() {
  const token = tokenIn(location.hash);
  if (token !== null) {
    history.replaceState(null, "", location.pathname);
    remember(token);
  }
  useCredential(sessionStorage.getItem(TOKEN_ITEM) ?? "");
}

takeToken();
addEventListener("hashchange", takeToken);
start({
  name: "Weir",
  load,
  navigation,
  remember,
  rejection,
  signIn: {
    title: "Sign in",
    about: "Rate limit usage, keys and bans for this gateway.",
    label: "Admin token",
    action: "Sign in",
    secretIn: (text) => tokenIn(text) ?? text,
    hint: [
      "Run ",
      code("weir dashboard"),
      " for a link to open or to paste here, or copy the token from ",
      code("admin.token"),
      " in the data folder.",
    ],
  },
});
