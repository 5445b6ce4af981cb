// Counts and browses the dead letters.
//
// Invariant: whether a letter has been dealt with is the service's word, never the page's memory.

import { h } from "preact";
import { useState } from "preact/hooks";
import { linkTo, linkToMessage, textAt } from "./address.js";
import { useAnswer } from "./answer.js";
import { get, session } from "./api.js";
import { closeLetters, closeMatching } from "./closing.js";
import { filterForm, filtersAt } from "./filters.js";
import { checkbox, choice, field } from "./form.js";
import { count, fullInstant, instant, plural } from "./format.js";
import { panel } from "./panel.js";
import { payload, PREVIEW_BYTES, verbatim } from "./text.js";
import { actions, badge, button, empty, facts, link, notice, pager, table } from "./widgets.js";

const PAGE_ROWS = 25;
const MOST_COUNTS = 20;
const REASONS = /** @type {const} */ (["invalid-request", "target-forbidden", "target-missing", "target-rejected", "too-late", "retries-exhausted"]);

/** @param {Api["DeadLetter"]} letter */
const placeOf = ({ partition, offset }) => `${partition}/${offset}`;

/** @param {Api["DeadCounts"]} answer */
function countTable({ counts, complete }) {
  const largest = counts.toSorted((a, b) => b.open - a.open).slice(0, MOST_COUNTS);
  const rows = largest.map(({ target, reason, open, resent, discarded }) => ({
    key: JSON.stringify([target, reason]),
    cells: [verbatim(target ?? "none"), reason ? link(linkTo({ view: "dead", target, reason }), verbatim(reason)) : "unknown", count(open), count(resent), count(discarded)],
  }));
  return [
    !complete && notice("warn", "The topic is still being read, so there may be more."),
    rows.length ? table(["Target", "Reason", "#Open", "#Resent", "#Discarded"], rows) : complete && empty("There are no dead letters."),
    counts.length > MOST_COUNTS && empty(`And ${plural(counts.length - MOST_COUNTS, "smaller group")}.`),
  ];
}

/** @param {Api["DeadLetter"]} letter */
const details = (letter) => h("details", null, h("summary", null, verbatim(letter.detail ?? "Details")), facts([
  ["Place", placeOf(letter)],
  ["Due", letter.due && fullInstant(letter.due)],
  ["Source", letter.source && h("code", null, verbatim(letter.source))],
  ...payload(letter),
]));

/** @param {{ page: Api["DeadLetterPage"] }} props */
function Letters({ page: { dead_letters, next } }) {
  const [ticked, setTicked] = useState(/** @type {string[]} */ ([]));
  const chosen = dead_letters.filter((letter) => ticked.includes(placeOf(letter)));
  /** @param {string} place */
  const tick = (place) => h("input", {
    type: "checkbox",
    "aria-label": `Select ${place}`,
    checked: ticked.includes(place),
    onChange: () => setTicked((old) => (old.includes(place) ? old.filter((it) => it !== place) : [...old, place])),
  });
  const rows = dead_letters.map((letter) => ({
    key: placeOf(letter),
    cells: [
      ...(session.canWrite ? [tick(placeOf(letter))] : []),
      letter.at !== null && h("time", null, instant(letter.at)),
      [badge("bad", verbatim(letter.reason ?? "unknown")), " ", letter.state !== "open" && badge("good", letter.state)],
      letter.id !== null && link(linkToMessage(letter), verbatim(letter.id)),
      letter.target && verbatim(letter.target),
      details(letter),
    ],
  }));
  return [
    rows.length
      ? table([...(session.canWrite ? ["Select"] : []), "When", "Reason", "Id", "Target", "Detail"], rows)
      : empty(next === null ? "No dead letter matches." : "None in this part of the topic; older ones remain."),
    chosen.length > 0 && actions(
      button(`Resend ${count(chosen.length)} selected…`, () => closeLetters("resend", chosen)),
      button(`Discard ${count(chosen.length)} selected…`, () => closeLetters("discard", chosen)),
    ),
    pager(next),
  ];
}

export function DeadLetters() {
  const filters = filtersAt();
  // The service refuses one that it does not know.
  const reason = /** @type {(typeof REASONS)[number] | undefined} */ (textAt("reason"));
  const own = { id: textAt("id"), reason, all_states: Boolean(textAt("all_states")) };
  const query = { ...filters, ...own, after: textAt("after"), limit: PAGE_ROWS, preview_bytes: PREVIEW_BYTES };
  const counts = useAnswer("counts", (signal) => get("/dead-letters/counts", { all_states: true }, signal));
  const page = useAnswer(JSON.stringify(query), (signal) => get("/dead-letters", query, signal), { restMs: 30_000, news: JSON.stringify(counts.value) });
  const controls = session.canWrite && [
    button("Resend all that match…", () => closeMatching("resend", { ...filters, ...own })),
    button("Discard all that match…", () => closeMatching("discard", { ...filters, ...own })),
  ];
  return [
    panel({ id: "dead-counts", title: "Dead letters by target and reason" }, counts, countTable),
    filterForm(filters, [
      choice("Reason", "reason", { "": "Any", ...Object.fromEntries(REASONS.map((it) => [it, it])) }, own.reason),
      field("Id", "id", { defaultValue: own.id }),
      checkbox("Also resent and discarded", "all_states", own.all_states),
    ]),
    panel({ id: "dead", title: "Dead letters, newest first", controls }, page, (value) => h(Letters, { page: value })),
  ];
}
