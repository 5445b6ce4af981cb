// Form fields, and how they are read.

import { h } from "preact";
import { instant, parseWallTime } from "./format.js";

/**
 * @param {string} label @param {string} name
 * @param {import("preact").InputHTMLAttributes<HTMLInputElement>} [more]
 */
export const field = (label, name, more) =>
  h("label", null, label, h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: false, ...more }));

/** @param {string} label @param {string} name @param {string[]} [rows] */
export const area = (label, name, rows = []) =>
  h("label", null, label, h("textarea", { name, rows: Math.max(1, rows.length), spellcheck: false, defaultValue: rows.join("\n") }));

/** @param {string} label @param {string} name @param {Record<string, string>} options by value @param {string} [chosen] */
export const choice = (label, name, options, chosen) =>
  h("label", null, label, h("select", { name }, Object.entries(options).map(([value, text]) =>
    // The attribute gives the first choice only, so a refresh does not undo the user's.
    h("option", { value, defaultSelected: value === chosen }, text))));

/** @param {string} label @param {string} name @param {boolean} [defaultChecked] */
export const checkbox = (label, name, defaultChecked) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", name, defaultChecked }), label);

/** @param {string} label @param {string} name @param {number} [at] */
export const timeField = (label, name, at) =>
  field(label, name, { type: "datetime-local", step: 1, defaultValue: at === undefined ? "" : instant(at).replace(" ", "T") });

/** The fields that are filled in. @param {HTMLFormElement} form @returns {Partial<Record<string, string>>} */
export const values = (form) =>
  Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value !== ""));

/** A field shows whole seconds, so one that was left alone keeps its exact time. @param {string} [text] @param {number} [before] */
export function readTime(text, before) {
  const at = text === undefined ? undefined : parseWallTime(text);
  return at !== undefined && before !== undefined && instant(at) === instant(before) ? before : at;
}

/** @param {string} [text] */
export const readLines = (text = "") => text.split("\n").map((line) => line.trim()).filter(Boolean);

/** As `NAME=VALUE`. A name by itself has a null value. @param {string} text */
export function readHeader(text) {
  const split = text.indexOf("=");
  return split < 0 ? [text, null] : [text.slice(0, split).trim(), text.slice(split + 1)];
}

/** @param {(given: Partial<Record<string, string>>) => void} use @returns {(event: import("preact").TargetedEvent<HTMLFormElement>) => void} */
export const withValues = (use) => (event) => {
  if (event.type === "submit") event.preventDefault();
  use(values(event.currentTarget));
};
