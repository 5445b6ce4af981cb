// Shows a message's events.
//
// Invariant: "no events" is said only when the search has reached the start of the topic.

import { h } from "preact";
import { go, linkTo, linkWith, numberAt, textAt } from "./address.js";
import { useAnswer } from "./answer.js";
import { get, session } from "./api.js";
import { field, readTime, timeField, withValues } from "./form.js";
import { duration, fullInstant, relative } from "./format.js";
import { panel } from "./panel.js";
import { muted, verbatim } from "./text.js";
import { actions, badge, empty, link, linkButton, paragraph } from "./widgets.js";

const MOST_EVENTS = 200;
/** @type {Partial<Record<Api["Event"]["event"], Tone>>} */
const TONE_OF = { delivered: "good", "dead-lettered": "bad", unmatched: "warn", dropped: "warn" };
/** @type {Partial<Record<Api["Event"]["event"], string>>} */
const MEANING_OF = { dropped: "its id was pending or remembered", paused: "held until it is resumed" };

/** @param {Api["Event"]} event */
function step({ event, at, due, target, source, partition, offset, read, detail, by, redirected_to }) {
  const when = due !== null && (event === "delivered" ? `${duration(Math.max(0, at - due))} after it was due` : `due ${fullInstant(due)}`);
  const notes = [
    target && verbatim(target),
    redirected_to && ["redirected to ", verbatim(redirected_to)],
    offset !== undefined && `partition ${partition}, offset ${offset}`,
    when,
    MEANING_OF[event],
    detail && (event === "dead-lettered" ? link(linkTo({ view: "dead", source, all_states: true }), verbatim(detail)) : verbatim(detail)),
    by && ["by ", verbatim(by)],
  ];
  return h(
    "li",
    null,
    paragraph(badge(TONE_OF[event] ?? "held", event), " ", fullInstant(at), " ", muted(relative(at))),
    paragraph(muted(notes.filter(Boolean).map((note, index) => [index > 0 && ", ", note]))),
    read !== undefined && badge(read ? "good" : "warn", read ? "the group has read it" : "the group has not read it"),
  );
}

/** @param {Api["Trace"]} trace */
function steps({ events, next }) {
  const why = session.intake.events === "named" ? "Only messages with an id have them, for" : "They last for";
  const isCut = events.length > MOST_EVENTS;
  const shown = events.slice(-MOST_EVENTS);
  return [
    actions(
      textAt("after") && linkButton(linkWith({ after: null }), "Latest"),
      isCut && linkButton(linkWith({ until: shown[0].at + 1, after: null }), "Earlier events"),
      !isCut && next !== null && linkButton(linkWith({ after: next }), "Search further back"),
    ),
    shown.length
      ? h("ol", null, shown.map(step))
      : empty(next === null && !textAt("after") ? `No events. ${why} as long as the events topic retains them.` : "No events in this part of the topic."),
  ];
}

/** @param {{ text: string, isSource: boolean, news: unknown }} props */
export function Trace({ text, isSource, news }) {
  const [group, from, until, isOff] = [textAt("group"), numberAt("from"), numberAt("until"), session.intake.events === "off"];
  const query = { ...(isSource ? { source: text } : { id: text }), group, from, until, after: textAt("after") };
  const trace = useAnswer(JSON.stringify(query), async (signal) => (isOff ? null : get("/trace", query, signal)), { restMs: 5000, news });
  const onSubmit = withValues((given) =>
    go(linkWith({ group: given.group?.trim(), from: readTime(given.from, from), until: readTime(given.until, until), after: null })));
  const controls = !isOff && h(
    "form",
    { class: "fields", onSubmit },
    field("Has this group read it?", "group", { key: group, defaultValue: group }),
    h("div", { key: `${from} ${until}`, class: "contents" }, timeField("From", "from", from), timeField("Before", "until", until)),
    h("button", null, "Search"),
  );
  return panel({ id: "trace", title: "History", controls }, trace, (value) => (value ? steps(value) : empty("This intake keeps no events (--events off).")));
}
