// The small pieces that every page is built from.

import { h } from "../lib/dom.js";

const ICONS = {
  alert: "M12 4 2.5 20h19zM12 10v4.5M12 17.3v.2",
  bulb: "M9.5 18h5M10.5 21h3M9 15c0-2-3-3-3-6a6 6 0 0 1 12 0c0 3-3 4-3 6z",
  check: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M8 12.5l3 3 5-6",
  close: "M6 6l12 12M18 6 6 18",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M11.5 12.5 20 4M16.5 7.5l3 3",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  pulse: "M3 12h4l3-8 4 16 3-8h4",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5 20 20",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
};

/** @param {keyof ICONS} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @param {Content} label @param {() => unknown} onclick @param {Tag["props"]} [props] */
export const button = (label, onclick, props = {}) =>
  h("button", { type: "button", onclick, ...props }, label);

/** @param {keyof ICONS} name @param {string} label @param {() => unknown} onclick */
export const iconButton = (name, label, onclick) =>
  button(icon(name), onclick, { class: "bare", title: label, "aria-label": label });

/** @param {Content} text @param {string} [tone] */
export const badge = (text, tone) => h("span.badge", { class: tone }, text);

/** @param {string} text */
export const code = (text) => h("code", text);

/** @param {Content[]} content */
export const muted = (...content) => h("span.muted", content);

/** @param {{title: string, about?: Content, tools?: Content}} head @param {Content[]} content */
export function card({ title, about, tools }, ...content) {
  return h(
    "section.card",
    { key: title, "aria-label": title },
    h("header", h("div", h("h2", title), about && h("p.muted", about)), tools),
    content,
  );
}

/** @param {string} title @param {Content} about @param {Content[]} tools */
export function heading(title, about, ...tools) {
  return h(
    "div.heading",
    h("div", h("h1", { tabindex: -1, title }, title), h("p.muted", about)),
    h("div.tools", tools),
  );
}

/** For when what had the focus is gone, which would leave a keyboard nowhere. */
export const focusHeading = () => document.querySelector("h1")?.focus({ preventScroll: true });

/** Stands in for a list that has nothing in it. @param {keyof ICONS} name @param {string} title @param {Content[]} advice */
export const empty = (name, title, ...advice) =>
  h("div.empty", icon(name), h("strong", title), h("div.muted", advice));

/** @param {string} tone @param {Content[]} content */
export const notice = (tone, ...content) =>
  h("div.notice", { class: tone, role: "status" }, icon("alert"), h("div", content));

/**
 * @template Row
 * @typedef {[label: string, cell: (row: Row) => Content, className?: string]} Column
 */

/**
 * On a narrow screen each row becomes a block of labelled lines.
 * @template Row
 * @param {Row[]} rows @param {(row: Row) => string} keyOf @param {(Column<Row> | undefined)[]} optionalColumns
 */
export function table(rows, keyOf, optionalColumns) {
  const columns = optionalColumns.filter((column) => column !== undefined);
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map(([label, , className]) => h("th", { scope: "col", class: className }, label)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          { key: keyOf(row) },
          columns.map(([label, cell, className]) =>
            h("td", { class: className, "data-label": label }, h("div", cell(row))),
          ),
        ),
      ),
    ),
  );
}

/** @param {Content} label @param {Content} control @param {Content} [hint] */
export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small.muted", hint));

/** @param {Tag["props"]} props */
export const input = (props) => h("input", { autocomplete: "off", spellcheck: "false", ...props });

/** @param {Tag["props"]} props @param {string[][]} options each a value, and its label if that differs */
export const select = (props, options) =>
  h(
    "select",
    props,
    options.map(([value, label = value]) => h("option", { value }, label)),
  );
