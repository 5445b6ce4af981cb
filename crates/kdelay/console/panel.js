// Shows one answer, in whichever state it is: loading, whole, partial or failed.
//
// Invariant: nothing that goes wrong in a panel reaches another.

import { h } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { partitions, timeOfDay } from "./format.js";
import { verbatim } from "./text.js";
import { notice, progress } from "./widgets.js";

/** @param {NonNullable<Answer<unknown>["error"]>} error */
export const sentence = (error) => [verbatim(error.message.replace(/\.$/, "")), "."];

/** @param {unknown} value @returns {value is Coverage} */
const isPartial = (value) => value instanceof Object && "missing_partitions" in value && "complete" in value && !value.complete;

/** @param {{ show: () => Content }} props */
const Draw = ({ show }) => show();

/** @param {{ show: () => Content, at?: number }} props */
function Contained({ show, at }) {
  const failedAt = useRef(at);
  const [error, retry] = useErrorBoundary((thrown) => {
    failedAt.current = at;
    reportError(thrown);
  });
  useEffect(() => void (error && at !== failedAt.current && retry()), [at]);
  return error ? notice("bad", "The console could not show this answer. Trying again.") : h(Draw, { show });
}

/**
 * @template Value
 * @param {{ id: string, title: Content, controls?: Content, isBare?: boolean }} frame
 * @param {Answer<Value>} answer
 * @param {(value: Value) => Content} show
 */
export function panel({ id, title, controls, isBare }, { value, at, error }, show) {
  const state = error ? "failed" : value === undefined ? "loading" : isPartial(value) ? "partial" : "whole";
  const headline = error?.isFinal ? "Refused" : at === undefined ? "No answer" : `No news since ${timeOfDay(at)}`;
  return h(
    "section",
    { id, key: id, class: isBare ? "bare" : "card", "data-state": state, "aria-labelledby": `${id}-title` },
    h("div", { class: "heading" }, h("h2", { id: `${id}-title` }, title), controls),
    h(
      "div",
      { role: "status", class: "state" },
      state === "loading" && progress("Loading…"),
      error && notice("bad", h("strong", null, headline), " ", sentence(error), !error.isFinal && " Trying again."),
      !isBare && isPartial(value) && notice("warn", `This leaves out ${partitions(value.missing_partitions)}, which did not answer.`),
    ),
    value !== undefined && h("div", { class: "body" }, h(Contained, { show: () => show(value), at })),
  );
}
