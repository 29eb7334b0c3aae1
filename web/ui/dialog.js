// A form in a modal dialog, and the brief message that follows one. One dialog is open at a time.

import { ApiError, messageOf } from "../lib/api.js";
import { find, h, render } from "../lib/dom.js";
import { refresh } from "../lib/live.js";
import { button, focusHeading, notice } from "./parts.js";

const TOAST_MS = 5000;
const TYPING_MS = 150;
let toastTimer = 0;

/** @param {Content} text */
export function toast(text) {
  render(find("#toast"), h("p", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(find("#toast"), null), TOAST_MS);
}

/** @typedef {Record<string, string>} Edits only the fields that the reader has touched, by name */

/**
 * @template Facts
 * @typedef {object} View
 * @property {Edits} edits
 * @property {Facts} [facts] the latest answer of `look`
 * @property {string} doubt why `look` has failed since then, or ""
 * @property {(work: (edits: Edits) => Promise<Edits>) => void} revise has `work` fill in some fields
 */

/**
 * @template [Facts=any]
 * @typedef {object} Form
 * @property {Content} title
 * @property {(view: View<Facts>) => Content} body called again whenever the view changes
 * @property {string} action the label of its button
 * @property {boolean} [danger]
 * @property {(edits: Edits) => Promise<Facts>} [look] asks the gateway, on opening and after each edit
 * @property {(edits: Edits) => Promise<Form | void>} [submit] may return the next form. A failure is shown, and
 *   the form stays open. Without it, the dialog only informs.
 * @property {string} [unanswered] what it means if `submit` may have taken effect though it failed
 * @property {string} [insist] if only its button may close it: what to say to other attempts
 */

/** @param {unknown} error */
const isIndefinite = (error) => error instanceof ApiError && (error.status === 0 || error.status >= 500);

/** @type {Dialog | null} */
let current = null;

class Dialog {
  element = document.body.appendChild(document.createElement("dialog"));
  /** @type {Edits} */
  edits = {};
  /** @type {unknown} */
  facts;
  doubt = "";
  /** @type {Content} */
  failure = null;
  busy = false;
  looks = 0;
  typingTimer = 0;
  /** Each revision builds on the one before, and a submission waits for them all. */
  revised = Promise.resolve();

  /** @param {Form} form @param {Element | null} opener what gets the focus back */
  constructor(form, opener) {
    this.form = form;
    this.opener = opener;
    this.element.setAttribute("aria-labelledby", "dialog-title");
    this.element.oncancel = (event) => {
      event.preventDefault();
      this.leave();
    };
    // Browsers do not let a page refuse a second Escape.
    this.element.onclose = () => current === this && this.leave();
    this.draw();
    this.element.showModal();
    this.look();
  }

  /** Whether closing it would lose a secret, or the outcome of a change. */
  get held() {
    return this.busy || this.form.insist !== undefined;
  }

  trimmed() {
    return Object.fromEntries(Object.entries(this.edits).map(([name, value]) => [name, value.trim()]));
  }

  async look() {
    if (!this.form.look) return;
    const turn = ++this.looks;
    const isFirst = this.facts === undefined;
    const outcome = await this.form.look(this.trimmed()).then(
      (facts) => ({ facts, doubt: "" }),
      (error) => ({ doubt: messageOf(error) }),
    );
    if (turn !== this.looks) return;
    Object.assign(this, outcome);
    this.draw();
    if (isFirst) find("[autofocus]", this.element)?.focus();
  }

  /** @param {Edits} edits */
  edit(edits) {
    if (Object.entries(edits).every(([name, value]) => this.edits[name] === value)) return;
    Object.assign(this.edits, edits);
    this.looks++;
    clearTimeout(this.typingTimer);
    this.typingTimer = setTimeout(() => current === this && this.look(), TYPING_MS);
    this.draw();
  }

  /** @param {(edits: Edits) => Promise<Edits>} work */
  revise(work) {
    this.revised = this.revised
      .then(async () => this.edit(await work(this.trimmed())))
      .catch((error) => {
        this.doubt = messageOf(error);
        this.draw();
      });
  }

  async submit() {
    const focused = document.activeElement;
    this.busy = true;
    this.failure = null;
    this.draw();
    try {
      await this.revised;
      const next = await this.form.submit?.(this.trimmed());
      this.close();
      if (next) current = new Dialog(next, this.opener);
    } catch (error) {
      this.busy = false;
      this.failure = this.explain(error);
      this.draw();
      if (focused instanceof HTMLElement) focused.focus();
    }
    refresh();
  }

  /** @param {unknown} error */
  explain(error) {
    if (!isIndefinite(error)) return notice("bad", h("strong", "Nothing was changed: "), messageOf(error));
    const meaning = this.form.unanswered ?? "This may have taken effect all the same.";
    return notice("bad", h("p", messageOf(error)), h("strong", meaning));
  }

  /** Closes it without its action, unless it is held. */
  leave() {
    if (!this.held) return this.close();
    this.failure = notice(
      "warn",
      this.form.insist ?? "The request has been sent, and cannot be called back.",
    );
    this.draw();
    if (!this.element.open) this.element.showModal();
  }

  close() {
    current = null;
    this.element.close();
    this.element.remove();
    if (this.opener instanceof HTMLElement && this.opener.isConnected) this.opener.focus();
    else focusHeading();
  }

  draw() {
    const { title, body, action, danger, submit } = this.form;
    const { edits, facts, doubt, busy } = this;
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      if (!this.busy) this.submit();
    };
    const onedit = (/** @type {{target: HTMLInputElement}} */ { target }) =>
      this.edit({ [target.name]: target.value });
    // The second half of a double click would land on the next dialog's button.
    const onclick = (/** @type {MouseEvent} */ event) => {
      if (event.detail > 1) event.preventDefault();
    };
    const content = body({ edits, facts, doubt, revise: (work) => this.revise(work) });
    render(
      this.element,
      h(
        "form",
        { onsubmit, oninput: onedit, onchange: onedit, "aria-busy": String(busy) },
        h("h2", { id: "dialog-title" }, title),
        h("fieldset.stack", { disabled: busy }, content),
        this.failure,
        h(
          "footer",
          submit && button("Cancel", () => this.leave(), { disabled: busy }),
          h(
            "button",
            { class: danger ? "danger" : "primary", disabled: busy, onclick },
            busy ? "Working…" : action,
          ),
        ),
      ),
    );
  }
}

/** @template Facts @param {Form<Facts>} form */
export function openDialog(form) {
  current ??= new Dialog(form, document.activeElement);
}

/** For when the page behind it has gone. */
export function leaveDialog() {
  if (!current?.held) current?.close();
}

addEventListener("popstate", leaveDialog);
addEventListener("beforeunload", (event) => {
  if (current?.held) event.preventDefault();
});
