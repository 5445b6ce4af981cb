// The small parts that views are made of.

import { h } from "preact";
import { linkWith, textAt } from "./address.js";

/** @param {Tone} tone @param {Content} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
/** @param {Tone} tone @param {Content[]} text */
export const notice = (tone, ...text) => h("p", { class: `notice ${tone}` }, text);
/** @param {Content[]} text */
export const empty = (...text) => h("p", { class: "empty" }, text);
/** @param {Content[]} text */
export const paragraph = (...text) => h("p", null, text);
/** @param {Content[]} buttons */
export const actions = (...buttons) => h("div", { class: "actions" }, buttons);
/** @param {string} href @param {Content[]} text */
export const link = (href, ...text) => h("a", { href }, text);
/** @param {string} href @param {string} text */
export const linkButton = (href, text) => h("a", { href, class: "button", key: text }, text);

/** @param {string} text @param {() => void} onClick @param {string} [subject] for those who cannot see its row */
export const button = (text, onClick, subject) =>
  h("button", { type: "button", onClick, "aria-label": subject && `${text} ${subject}` }, text);

/** @param {string} text @param {number} [ratio] */
export const progress = (text, ratio) => h("label", { class: "progress" }, text, h("progress", { key: typeof ratio, value: ratio }));

/**
 * A heading that starts with # is that of a column of numbers.
 * @param {string[]} headings @param {{ key: string, cells: Content[] }[]} rows the key keeps the focus with its row
 */
export function table(headings, rows) {
  const columns = headings.map((text) => ({ name: text.replace("#", ""), kind: text.startsWith("#") ? "number" : undefined }));
  /** @param {Content} content @param {number} column */
  const cell = (content, column) => h("td", { class: columns[column].kind, "data-name": columns[column].name }, h("div", null, content));
  return h(
    "table",
    null,
    h("thead", null, h("tr", null, columns.map(({ name, kind }) => h("th", { class: kind, scope: "col" }, name)))),
    h("tbody", null, rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell)))),
  );
}

/** Names and values; a pair without a value is left out. @param {[string, Content][]} pairs */
export const facts = (pairs) => h("dl", null, pairs.map(([name, value]) => (value ? [h("dt", null, name), h("dd", null, value)] : null)));

/** For each cursor that has been offered, the one that led to it. @type {Map<string, string | undefined>} */
const previous = new Map();

/** @param {string | null} next */
export function pager(next) {
  const after = textAt("after");
  if (next !== null) previous.set(next, after);
  return actions(
    after && linkButton(linkWith({ after: null }), "First page"),
    after && previous.get(after) && linkButton(linkWith({ after: previous.get(after) }), "Previous page"),
    next !== null && linkButton(linkWith({ after: next }), "Next page"),
  );
}
