// Schedules a message or a series.
//
// Invariant: the due time on show is the service's own reading of the form.

import { h } from "preact";
import { useState } from "preact/hooks";
import { act } from "./action.js";
import { linkToMessage } from "./address.js";
import { sleep, useAnswer } from "./answer.js";
import { get, post, quoted, session } from "./api.js";
import { dueText, hasMonths } from "./changes.js";
import { area, checkbox, choice, field, readHeader, readLines, withValues } from "./form.js";
import { partitions, zone } from "./format.js";
import { panel } from "./panel.js";
import { verbatim } from "./text.js";
import { actions, empty, facts, link, notice, paragraph } from "./widgets.js";

const TYPING_MS = 200;
const TIMINGS = { for: "After a delay", until: "At a time", every: "At intervals", cron: "On a cron schedule", backoff: "As a retry" };
/** @type {Record<string, string>} */
const EXAMPLES = { for: "15m, 2d or 1mo", until: "2030-01-15 09:00", every: "1h or 1mo", cron: "0 9 * * MON-FRI", backoff: "5s,10s,30s" };

/** @typedef {Partial<Record<string, string>>} Given */

/** The service refuses a zone that has no use. @param {Given} given */
const needsZone = ({ timing, when, start, end }) => timing === "until" || timing === "cron" || hasMonths(when) || Boolean(start ?? end);

/** @param {Given} given @returns {Api["NewMessage"]} */
function asMessage(given) {
  const { timing = "for", when, tags, headers, key, value, base64, ...rest } = given;
  rest.zone ??= needsZone(given) ? zone() : undefined;
  const payload = base64 ? { key_base64: key?.trim(), value_base64: value?.trim() } : { key, value };
  return { ...rest, ...payload, [timing]: when, tags: readLines(tags), headers: readLines(headers).map(readHeader) };
}

/** Where a spread puts a message is known only once it is sent. @param {Api["NewMessage"]} message */
async function preview({ spread, ...message }) {
  const { id, target, due, target_missing } = await post("/preview", message);
  return {
    id,
    target,
    when: [dueText(due), spread && [", or up to ", verbatim(String(spread)), " later"]],
    warning: target_missing && notice("warn", "The topic ", verbatim(target), " does not exist. Unless it does by then, this becomes a dead letter."),
  };
}

/** @param {Api["NewMessage"]} message */
const confirm = (message) => act({
  title: "Schedule this?",
  async plan(_, { signal }) {
    const { id, target, when, warning } = await preview(message);
    const found = id === null ? null : await get("/lookup", { id: quoted(id), target, preview_bytes: 0 }, signal);
    const [old, isSeries] = [found?.messages[0], message.every ?? message.cron];
    const effect = message.if_pending ? `the rule ${message.if_pending} decides what becomes of the two` : "this replaces it";
    return {
      text: [
        facts([["Id", id && verbatim(id)], ["Target", verbatim(target)], [isSeries ? "First due" : "Due", when]]),
        warning,
        old && notice("warn", `A message with this id is pending, due ${dueText(old.due)}; ${effect}.`),
        found && !old && !found.complete && notice("warn", `If this id is pending in ${partitions(found.missing_partitions)}, ${effect}.`),
      ],
      verb: isSeries ? "Schedule 1 series" : "Schedule 1 message",
      async run() {
        const sent = await post("/messages", message);
        return { tone: "good", text: ["The request is in Kafka. ", link(linkToMessage(sent), "Show the message")] };
      },
    };
  },
});

/** @param {{ stats: Answer<Api["Stats"]> }} props */
export function Schedule({ stats }) {
  const [given, setGiven] = useState(/** @type {Given} */ ({}));
  const { timing = "for" } = given;
  const { default_target } = session.intake;
  const due = useAnswer(JSON.stringify(given), async (signal) => {
    if (!given.when) return null;
    await sleep(TYPING_MS);
    signal.throwIfAborted();
    return preview(asMessage(given));
  }, { restMs: 5000 });

  const form = h(
    "form",
    { id: "schedule", class: "card", onInput: withValues(setGiven), onSubmit: withValues((it) => confirm(asMessage(it))) },
    h("h2", null, "Schedule a message"),
    h(
      "div",
      { class: "fields" },
      field("Target", "target", { required: !default_target, placeholder: default_target ?? "", list: "known-targets" }),
      field("Id", "id", { placeholder: "to find or replace it by" }),
      choice("Deliver", "timing", TIMINGS),
      field("When", "when", { required: true, placeholder: EXAMPLES[timing] }),
      field("Time zone", "zone", { placeholder: zone() }),
      field("Key", "key"),
    ),
    h("datalist", { id: "known-targets" }, stats.value?.targets.map(({ target }) => h("option", { key: target, value: target }))),
    ["every", "cron"].includes(timing) && h(
      "div",
      { class: "fields" },
      field("Not before", "start"),
      field("Not after", "end"),
      field("Number of runs", "times", { inputMode: "numeric" }),
      choice("Missed runs", "misfire", { "": "Deliver one", all: "Deliver all", skip: "Skip them" }),
    ),
    area("Value", "value"),
    h("details", null, h("summary", null, "More options"), h(
      "div",
      { class: "fields" },
      area("Tags, one to a line", "tags"),
      area("Headers, as NAME=VALUE", "headers"),
      choice("If its id is pending", "if_pending", { "": "replace", keep: "keep", "keep-due": "keep-due" }),
      field("Longest wait for replacements", "max_wait"),
      field("Remember the id for", "remember"),
      field("Spread over", "spread"),
      field("Dead-letter if later than", "max_late"),
      field("Target's partition", "partition", { inputMode: "numeric" }),
      checkbox("Key and value are base64", "base64"),
    )),
    actions(h("button", { class: "primary" }, "Schedule…")),
  );
  return h("div", { class: "pair" }, form, panel({ id: "preview", title: "Due time" }, due, (value) =>
    (value ? [paragraph(value.when), value.warning] : empty("Say when, and the due time shows here."))));
}
