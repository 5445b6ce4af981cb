// Shows one message: whether it is pending and what has happened to it. Cancels, hastens or pauses it.
//
// Invariant: "not pending" is said only when every partition has answered.

import { get, intake, linkTo, place, post } from "./api.js";
import { ask, badge, byId, bytes, empty, facts, failure, h, notice, render, verbatim } from "./dom.js";
import { duration, instant, partitions, plural, preciseInstant, relative, size } from "./format.js";

const SOURCE = /^[\w.-]+\/\d+\/\d+@-?\d+(#\d+)?$/;
export const PREVIEW_BYTES = 8192;
const MOST_EVENTS = 200;
const TONE_OF = { delivered: "good", "dead-lettered": "bad", unmatched: "warn", dropped: "warn" };
const MEANING_OF = { dropped: "its id was pending or remembered", paused: "held until it is resumed" };
const CANCEL = { route: "cancel", verb: "Cancel message", done: "Cancelled." };
const DELIVER = { route: "deliver-now", verb: "Deliver now", done: "Made due now." };
const PAUSE = { route: "pause", verb: "Pause", done: "Paused." };
const RESUME = { route: "resume", verb: "Resume", done: "Resumed." };

/** The open search. An answer to any other is dropped. */
let search = null;

export function payload(message) {
  const cut = message.value_bytes > PREVIEW_BYTES ? `, the first ${size(PREVIEW_BYTES)} shown` : "";
  return [
    ["Key", h("code", bytes(message.key, message.key_base64))],
    ["Value", [h("pre", bytes(message.value, message.value_base64, "\n\t")), h("span.muted", size(message.value_bytes) + cut)]],
  ];
}

async function change({ route, verb, done }, { id, target, series }) {
  const consequence = {
    cancel: series ? "The whole series ends. This cannot be undone." : "It will never be delivered. This cannot be undone.",
    "deliver-now": "It falls due at once. A pause, or a rate limit on its target, still applies.",
    pause: "It is held until it is resumed, even if it is sent again.",
    resume: series ? "Its misfire rule decides which missed occurrences are delivered." : "If it is overdue, it is delivered at once.",
  }[route];
  const mine = search;
  if (!(await ask([`${verb}: `, verbatim(id), " to ", verbatim(target), "?"], consequence, verb))) return;
  render(byId("outcome"), notice("held", "Waiting for Kafka…"));
  const result = await post(route, { id, target }).then(({ outcome, detail }) => {
    const doubt = { "not-pending": "It was no longer pending. ", unconfirmed: "Sent, but not confirmed yet. " }[outcome];
    return doubt ? notice("warn", doubt, verbatim(detail ?? "")) : notice("good", done);
  }, failure);
  if (mine !== search) return;
  render(byId("outcome"), result);
  refreshMessage();
}

const lines = (rows) => rows.length > 0 && h("pre", rows.map((row) => [row, "\n"]));

const pendingCard = (message) => h(
  "div.message",
  facts(
    ["State", message.paused ? badge("warn", "paused") : badge("held", "pending")],
    ["Target", verbatim(message.target)],
    ["Due", [preciseInstant(message.due), " ", h("span.muted", relative(message.due))]],
    ["Repeats", message.series && verbatim(message.series)],
    ["Then", lines(message.next_times?.slice(1).map(instant) ?? [])],
    ["Left", message.runs_left && plural(message.runs_left, "run")],
    ["Tags", lines(message.tags.map((tag) => verbatim(tag)))],
    ["Source", h("code", verbatim(message.source))],
    ...payload(message),
    ["Headers", lines(message.headers?.map(([name, value]) => [verbatim(name), ": ", verbatim(value ?? "null")]) ?? [])],
  ),
  h("div.actions", [DELIVER, message.paused ? RESUME : PAUSE, CANCEL].map((action) =>
    h("button", { onclick: () => change(action, message) }, action.verb))),
);

function pending({ messages, complete, missing_partitions }) {
  return [
    !complete && notice("warn", `No answer from ${partitions(missing_partitions)}, where it may be pending.`),
    messages.map(pendingCard),
    complete && !messages.length && notice("plain", "No message with this id is pending."),
  ];
}

function step({ event, at, due, target, partition, offset, read }) {
  const isDelivery = event === "delivered";
  return h(
    "li",
    h("p", badge(TONE_OF[event] ?? "held", event), " ", preciseInstant(at), " ", h("span.muted", relative(at))),
    h(
      "p.muted",
      target && verbatim(target),
      offset !== undefined && `, partition ${partition}, offset ${offset}`,
      due !== null && (isDelivery ? `, ${duration(Math.max(0, at - due))} after it was due` : `, due ${preciseInstant(due)}`),
      MEANING_OF[event] && `; ${MEANING_OF[event]}`,
    ),
    read !== undefined && badge(read ? "good" : "warn", read ? "the group has read it" : "the group has not read it"),
  );
}

function trace({ events, next }) {
  const why = {
    named: "Only messages with an id have them (--events named), for as long as the events topic retains them.",
    all: "They last as long as the events topic retains them.",
  }[intake.events];
  return [
    next !== null && events.length < MOST_EVENTS && h("button", { onclick: () => loadTrace(search, next) }, "Search further back"),
    events.length >= MOST_EVENTS && empty(`These are the latest ${MOST_EVENTS}. `, h("code", "kdelay trace"), " lists them all."),
    events.length ? h("ol", events.slice(-MOST_EVENTS).map(step)) : empty(next === null ? `No events. ${why}` : "No events so far."),
  ];
}

async function loadTrace(mine, after) {
  if (intake.events === "off") return render(byId("trace"), empty("This intake keeps no events (--events off)."));
  const call = (mine.traceCall = {});
  const key = SOURCE.test(mine.text) && !mine.isNamed ? { source: mine.text } : { id: mine.text };
  const view = await get("trace", { ...key, group: mine.group, after }).then(({ events, next }) => {
    mine.events = after ? [...events, ...mine.events] : events;
    return trace({ events: mine.events, next });
  }, failure);
  if (mine === search && call === mine.traceCall) render(byId("trace"), view);
}

/** A trace scans a topic, so it is read again only when the message has changed. */
export async function refreshMessage() {
  const mine = search;
  if (!mine) return;
  const lookup = await get("lookup", { id: mine.text, preview_bytes: PREVIEW_BYTES }).catch((error) => error);
  if (mine !== search) return;
  mine.isNamed ||= lookup.messages?.length > 0;
  if (lookup instanceof Error) render(byId("pending"), failure(lookup));
  else if (mine.isNamed || !SOURCE.test(mine.text)) render(byId("pending"), pending(lookup));
  else render(byId("pending"), notice("plain", h("code", "kdelay get --source"), " shows a message without an id, and ", h("code", "kdelay cancel --source"), " cancels it."));
  const state = JSON.stringify(lookup.messages?.map(({ source, due, paused }) => [source, due, paused]) ?? null);
  if (state === mine.state) return;
  mine.state = state;
  loadTrace(mine);
}

/** Opens the drawer with `body`, or for a search if there is none. */
export function openDrawer(title, body) {
  render(byId("drawer-title"), title);
  render(byId("drawer-body"), body);
  for (const id of ["pending", "outcome", "trace"]) render(byId(id));
  byId("group").hidden = body !== undefined;
  if (!byId("drawer").open) byId("drawer").showModal();
}

export function followAddress() {
  const text = place().get("find");
  search = text ? { text, group: byId("group-name").value.trim() } : null;
  if (!search) return byId("drawer").close();
  openDrawer(verbatim(text));
  render(byId("trace"), empty("Searching…"));
  refreshMessage();
}

byId("search").onsubmit = (event) => {
  event.preventDefault();
  location.hash = linkTo({ find: byId("search-text").value.trim() });
};
byId("group").onsubmit = (event) => {
  event.preventDefault();
  search.group = byId("group-name").value.trim();
  loadTrace(search);
};
byId("drawer-close").onclick = () => byId("drawer").close();
byId("drawer").onclose = () => {
  if (byId("drawer").open) return;
  search = null;
  history.replaceState(null, "", linkTo({}));
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search-text").select();
});
