// Shows one id or source: whether it is pending, and what has happened to it.
//
// Invariant: "not pending" is said only when every partition has answered.

import { h } from "preact";
import { numberAt, textAt } from "./address.js";
import { useAnswer } from "./answer.js";
import { get, listMessages } from "./api.js";
import { changeButtons, dueText } from "./changes.js";
import { duration, fullInstant, plural } from "./format.js";
import { panel } from "./panel.js";
import { lines, payload, PREVIEW_BYTES, verbatim } from "./text.js";
import { Trace } from "./trace.js";
import { actions, badge, empty, facts } from "./widgets.js";

const SOURCE = /^[\w.-]+\/\d+\/\d+@-?\d+(#\d+)?$/;

/** An id may look like a source, and goes first. @param {string} text @param {AbortSignal} signal */
async function find(text, signal) {
  const named = await get("/lookup", { id: text, preview_bytes: PREVIEW_BYTES }, signal);
  if (named.messages.length || !SOURCE.test(text)) return { ...named, isSource: false };
  const [query, due] = [{ source: text, limit: 1, preview_bytes: PREVIEW_BYTES }, numberAt("due")];
  const near = due === undefined ? null : await listMessages({ ...query, from: due, until: due + 1 }, signal);
  return { ...(near?.messages.length ? near : await listMessages(query, signal)), isSource: true };
}

/** @param {Api["Options"]} options @returns {[string, Content][]} */
const optionFacts = (options) => [
  ["Ends", options.end && fullInstant(options.end)],
  ["Misfire", options.misfire],
  ["Partition", options.partition?.toString()],
  ["Max late", options.max_late_ms !== undefined && duration(options.max_late_ms)],
  ["Attempt", options.attempt?.toString()],
  ["If pending", options.if_pending],
  ["Max wait", options.max_wait_ms !== undefined && duration(options.max_wait_ms)],
  ["Remember", options.remember_ms !== undefined && duration(options.remember_ms)],
];

/** @param {Api["Message"]} message */
const card = (message) => h(
  "div",
  { class: "message", key: `${message.target} ${message.partition}` },
  facts([
    ["State", message.paused ? badge("warn", "paused") : badge("held", "pending")],
    ["Id", message.id !== null && verbatim(message.id)],
    ["Target", verbatim(message.target)],
    ["Due", dueText(message.due)],
    ["Repeats", message.series && verbatim(message.series)],
    ["Then", lines(message.next_times?.slice(1).map(fullInstant))],
    ["Left", message.runs_left && plural(message.runs_left, "run")],
    ...optionFacts(message.options),
    ["Tags", lines(message.tags.map((tag) => verbatim(tag)))],
    ["Source", h("code", null, verbatim(message.source))],
    ...payload(message),
  ]),
  actions(changeButtons(message)),
);

export function Message() {
  const text = textAt("find") ?? "";
  // A search by source may read the whole backlog.
  const found = useAnswer(text, (signal) => find(text, signal), { restMs: SOURCE.test(text) ? 15_000 : 2000 });
  const news = JSON.stringify(found.value?.messages.map(({ source, due, paused }) => [source, due, paused]));
  return h(
    "div",
    { class: "pair" },
    panel({ id: "pending", title: verbatim(text) }, found, ({ messages, complete, isSource }) => [
      messages.map(card),
      !messages.length && empty(complete ? `No message with this ${isSource ? "source" : "id"} is pending.` : "It may be pending there."),
    ]),
    h(Trace, { text, isSource: found.value?.isSource ?? SOURCE.test(text), news }),
  );
}
