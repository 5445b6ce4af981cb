// Shows what producers wrote.
//
// Invariant: a string only ever becomes a text node, and what cannot be seen in it is spelled out.

import { h } from "preact";
import { size } from "./format.js";

// Controls and invisible marks could reorder a line or make two ids look alike. An emoji's joiners are part of it.
const UNSEEN = /(\p{RGI_Emoji})|[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gv;
export const PREVIEW_BYTES = 8192;

/** @param {string} text @param {string} [keep] characters that stay as they are */
export function verbatim(text, keep = "") {
  /** @type {Content[]} */
  const parts = [];
  let done = 0;
  for (const { 0: found, 1: emoji, index } of text.matchAll(UNSEEN)) {
    if (emoji || keep.includes(found)) continue;
    parts.push(text.slice(done, index), h("mark", null, `\\u{${found.codePointAt(0)?.toString(16)}}`));
    done = index + found.length;
  }
  return h("bdi", null, parts, text.slice(done));
}

/** @param {Content} text */
export const muted = (text) => h("span", { class: "muted" }, text);

/** A key or a value. Null, empty and binary are three different things. @param {string | null} text @param {string} [base64] @param {string} [keep] */
export function bytes(text, base64, keep) {
  if (base64 !== undefined) return [muted("base64 "), base64];
  return text ? verbatim(text, keep) : muted(text === null ? "null" : "empty");
}

/** @param {Content[] | undefined} rows */
export const lines = (rows) => rows && rows.length > 0 && h("pre", null, rows.map((row) => [row, "\n"]));

/** @param {Api["Message"] | Api["DeadLetter"]} record @returns {[string, Content][]} */
export function payload(record) {
  const cut = record.value_bytes > PREVIEW_BYTES ? `, the first ${size(PREVIEW_BYTES)} shown` : "";
  const headers = record.headers?.map(([name, value]) => [verbatim(name ?? ""), ": ", bytes(value)]);
  return [
    ["Key", [h("code", null, bytes(record.key, record.key_base64)), record.key_truncated && muted(" and more")]],
    ["Value", [h("pre", null, bytes(record.value, record.value_base64, "\n\t")), muted(size(record.value_bytes) + cut)]],
    ["Headers", lines(headers) && [lines(headers), record.headers_truncated && muted("Some are cut short.")]],
  ];
}
