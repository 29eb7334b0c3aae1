// The frame around both pages: signing in, the bar at the top, and what is shown when loading fails.

import { hasCredential, useCredential } from "../lib/api.js";
import { find, h, render } from "../lib/dom.js";
import { clock } from "../lib/format.js";
import { goLive, live, refresh, togglePause } from "../lib/live.js";
import { leaveDialog } from "./dialog.js";
import { button, empty, field, focusHeading, iconButton, input, notice } from "./parts.js";

const THEME_ITEM = "weir-theme";

/**
 * @typedef {object} SignIn
 * @property {string} title
 * @property {Content} about
 * @property {string} label
 * @property {string} action
 * @property {Content} hint
 * @property {(text: string) => string} [secretIn] for what is pasted with more around it
 */

/**
 * @typedef {object} App
 * @property {string} name
 * @property {SignIn} signIn
 * @property {(error: import("../lib/api.js").ApiError) => string | null} rejection why the secret was not
 *   accepted, or null for an error about something else
 * @property {() => Promise<Content>} load
 * @property {() => Content} [navigation]
 * @property {(secret: string) => void} [remember] called with "" on signing out
 */

function toggleTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME_ITEM, dataset.theme === system ? "" : dataset.theme);
}

/** @param {App} app */
const brand = (app) => h("div.brand", app.name);

const secretField = () => /** @type {HTMLInputElement} */ (find("#secret"));

/** The field has no name, so the secret could not reach a URL even if the browser sent the form itself.
 * @param {App} app @param {string} failure @param {(secret: string) => void} enter */
function signInView(app, failure, enter) {
  const { title, about, label, action, hint, secretIn = (text) => text } = app.signIn;
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    enter(
      secretIn(
        secretField()
          .value.trim()
          .replace(/^Bearer +/i, ""),
      ),
    );
  };
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.card.stack",
      { onsubmit },
      brand(app),
      h("div", h("h1", title), h("p.muted", about)),
      field(label, input({ id: "secret", type: "password", required: true })),
      failure && notice("bad", h("strong", "That was not accepted. "), failure),
      h("button.primary", action),
      h("small.muted", hint),
    ),
  );
}

function liveButton() {
  const [label, tone] = live.paused ? ["Paused", "shadow"] : live.error ? ["Stale", "bad"] : ["Live", "good"];
  const title = live.paused ? "Resume updates" : "Pause updates";
  return button([h("span.dot", { class: tone }), label], togglePause, { class: "bare", title });
}

/** @param {App} app @param {() => void} leave */
function pageView(app, leave) {
  const tools = h(
    "div.tools",
    liveButton(),
    iconButton("theme", "Switch between light and dark", toggleTheme),
    iconButton("leave", "Sign out", leave),
  );
  const failure = empty(
    "alert",
    "This page could not be loaded",
    h("p", live.error),
    button("Try again", refresh),
  );
  const age = ` These figures are from ${clock(live.loadedAt, { seconds: true })}.`;
  return [
    h("header.top", h("div", brand(app), app.navigation?.(), tools)),
    h("main.stack", { key: live.path }, live.content ?? h("div.card", failure)),
    live.error && live.content && h("div.stale", notice("bad", live.error, age)),
  ];
}

/** @param {App} app */
export function start(app) {
  let failure = "";
  let justRejected = false;
  let shownPath = "";

  const enter = (/** @type {string} */ secret, reason = "") => {
    failure = reason;
    useCredential(secret);
    app.remember?.(secret);
    refresh();
  };

  const show = () => {
    const signedIn = hasCredential();
    if (!signedIn) leaveDialog();
    const focused = document.activeElement;
    render(find("#app"), signedIn ? pageView(app, () => enter("")) : signInView(app, failure, enter));
    document.title = [document.querySelector("h1")?.textContent, app.name].filter(Boolean).join(" · ");
    if (!signedIn) {
      secretField().focus();
      if (justRejected) secretField().select();
      justRejected = false;
    } else if (live.path !== shownPath) {
      scrollTo(0, 0);
      focusHeading();
    } else if (!focused?.isConnected) {
      focusHeading();
    }
    shownPath = live.path;
  };

  const signOutIfRejected = (/** @type {import("../lib/api.js").ApiError} */ error) => {
    const reason = app.rejection(error);
    justRejected = reason !== null;
    if (reason !== null) enter("", reason);
    return reason !== null;
  };

  document.documentElement.dataset.theme = localStorage.getItem(THEME_ITEM) ?? "";
  goLive({ load: app.load, show, signOutIfRejected });
}
