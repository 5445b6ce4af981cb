// Changes one pending message: moves, delivers, pauses, resumes or cancels it.
//
// Invariant: a change is not sent for a message that has taken the place of the one that was shown.

import { act } from "./action.js";
import { get, isUsable, post, quoted, session } from "./api.js";
import { field } from "./form.js";
import { fullInstant, now, partitions, relative, zone } from "./format.js";
import { verbatim } from "./text.js";
import { button, facts, paragraph } from "./widgets.js";

/** @typedef {Api["Message"] & { id: string }} Named */

/** @param {number} at */
export const dueText = (at) => `${fullInstant(at)}, ${relative(at)}`;

/** Whether a duration has months or years, which are counted in a zone's calendar. @param {string} [text] */
export const hasMonths = (text = "") => /\d\s*(mo|y)|^\s*P[^T]*M/i.test(text);

/** @param {Api["Message"]} message */
const subject = ({ id, source, target, due }) =>
  facts([[id === null ? "Source" : "Id", verbatim(id ?? source)], ["Target", verbatim(target)], ["Due", dueText(due)]]);

/** @param {Api["Change"] | Api["SourceChange"] | Api["Paused"]} answer @param {string} done @returns {Outcome} */
function outcomeOf(answer, done) {
  const detail = "detail" in answer && answer.detail && [" (", verbatim(answer.detail), ")"];
  const outcome = "outcome" in answer && answer.outcome;
  if (outcome === "not-pending") return { tone: "warn", text: ["Nothing was changed: that message is no longer pending", detail, "."] };
  return outcome === "unconfirmed" ? { tone: "warn", text: ["Sent, but not confirmed yet", detail, "."] } : { tone: "good", text: done };
}

/**
 * The API makes these changes by id, so the message is looked up once more.
 * @param {Named} shown @param {boolean} needsSameTime
 * @param {(name: Api["Name"]) => Promise<Parameters<typeof outcomeOf>[0]>} send @param {string} done
 * @returns {Promise<Outcome>}
 */
async function ifUnchanged(shown, needsSameTime, send, done) {
  const name = { id: quoted(shown.id), target: shown.target };
  const { messages, complete, missing_partitions } = await get("/lookup", { ...name, preview_bytes: 0 });
  /** @param {Api["Message"]} it */
  const isSame = (it) => it.source.split("#")[0] === shown.source.split("#")[0] && (!needsSameTime || it.due === shown.due);
  if (messages.length && messages.every(isSame)) return outcomeOf(await send(name), done);
  const absent = complete ? "it is no longer pending" : `${partitions(missing_partitions)} did not answer`;
  return { tone: "warn", text: `Nothing was changed: ${messages.length ? "the message has been replaced or moved since it was shown" : absent}.` };
}

/** @param {Api["Message"]} message */
const cancel = (message) => act({
  title: message.series ? "Stop this series?" : "Cancel this message?",
  plan: () => ({
    text: [subject(message), paragraph(message.series ? "The whole series ends." : "It will never be delivered.", " This cannot be undone.")],
    verb: message.series ? "Stop 1 series" : "Cancel 1 message",
    // A source names one request, so whatever has replaced it is safe.
    run: async () => outcomeOf(await post("/cancel", { source: message.source }), message.series ? "Stopped." : "Cancelled."),
  }),
});

/** @param {Named} message */
const deliver = (message) => act({
  title: "Deliver now?",
  plan: () => ({
    text: [subject(message), paragraph(
      message.series ? "This uses up the next run of the series: it is delivered now, and not at that time." : "It falls due at once.",
      " A pause, or a rate limit on its target, still applies.",
    )],
    verb: "Deliver 1 message",
    run: () => ifUnchanged(message, true, (name) => post("/deliver-now", name), "Made due now."),
  }),
});

/** @param {Named} message */
const move = (message) => act({
  title: "Move to another time",
  fields: [
    field("After a delay", "for", { placeholder: "15m, 2d or 1mo" }),
    field("Or at a time", "until", { placeholder: "2030-01-15 09:00" }),
    field("Time zone", "zone", { placeholder: zone() }),
  ],
  async plan(when) {
    if (!when.for && !when.until) return { text: subject(message) };
    const { due } = await post("/preview", { zone: when.until || hasMonths(when.for) ? zone() : null, ...when, target: message.target });
    return {
      text: [subject(message), paragraph(`It will be due at ${dueText(due)}${due < now() ? ", and so is delivered at once" : ""}.`, message.series && " Only this run of the series moves.")],
      verb: "Move 1 message",
      run: () => ifUnchanged(message, true, (name) => post("/reschedule", { ...name, until: due }), `Moved to ${fullInstant(due)}.`),
    };
  },
});

/** @param {Named} message */
function togglePause(message) {
  const { paused, series } = message;
  const ifResumed = series ? "Its misfire rule decides which missed runs are delivered." : "If it is overdue, it is delivered at once.";
  const verb = paused ? "Resume" : "Pause";
  act({
    title: `${verb} this ${series ? "series" : "message"}?`,
    plan: () => ({
      text: [subject(message), paragraph(paused ? ifResumed : "It is held until it is resumed, even if it is sent again.")],
      verb: `${verb} 1 ${series ? "series" : "message"}`,
      run: () => ifUnchanged(message, false, (name) => post(paused ? "/resume" : "/pause", name), `${verb}d.`),
    }),
  });
}

/** Without an id that can be given back, a message can only be cancelled. @param {Api["Message"]} message @param {boolean} [isInRow] */
export function changeButtons(message, isInRow) {
  const { id } = message;
  const [named, row] = [isUsable(id) && { ...message, id }, (isInRow && id) || undefined];
  return session.canWrite && [
    named && !isInRow && [button("Deliver now", () => deliver(named)), button("Move", () => move(named))],
    named && button(message.paused ? "Resume" : "Pause", () => togglePause(named), row),
    button(message.series ? "Stop" : "Cancel", () => cancel(message), row),
  ];
}
