// Shows what falls due when, and lists the messages behind a bar.
//
// Invariant: what is shown answers the latest choice of range, target and bar.

import { get, linkTo } from "./api.js";
import { badge, byId, bytes, empty, failure, h, notice, render, table, verbatim } from "./dom.js";
import { compact, count, duration, instant, now, partitions, plural, relative, timeOfDay, zoneOffset } from "./format.js";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const RANGES = [
  { name: "10 min", bucket_ms: 10_000, buckets: 60, tick: 2 * MINUTE },
  { name: "1 h", bucket_ms: MINUTE, buckets: 60, tick: 10 * MINUTE },
  { name: "24 h", bucket_ms: 30 * MINUTE, buckets: 48, tick: 180 * MINUTE },
  { name: "7 d", bucket_ms: 180 * MINUTE, buckets: 56, tick: DAY },
  { name: "90 d", bucket_ms: DAY, buckets: 90, tick: 14 * DAY },
];
const FIRST_ROWS = 5;
const MOST_ROWS = 500;

const choice = { range: RANGES[2], target: "", span: null, rows: FIRST_ROWS };
let latestCall = 0;

function choose(change) {
  Object.assign(choice, { span: null, rows: FIRST_ROWS }, change);
  refreshTimeline();
}

function describe({ from, until }) {
  if (from === undefined) return `before ${instant(until)}`;
  if (until === undefined) return `from ${instant(from)} on`;
  return `from ${instant(from)} for ${duration(until - from)}`;
}

function bar(kind, span, number, top, tick) {
  const isChosen = choice.span !== null && choice.span.kind === kind && (kind !== "bucket" || choice.span.until === span.until);
  const label = `${plural(number, "message")} due ${describe(span)}`;
  const attributes = {
    title: label,
    "aria-label": label,
    "aria-pressed": String(isChosen),
    "data-tick": tick,
    disabled: number === 0,
    fill: Math.min(1, number / top),
    onclick: () => choose({ span: isChosen ? null : { kind, ...span } }),
  };
  return h(`button.bar.${kind}`, attributes, kind !== "bucket" && h("span", compact(number)));
}

function chart({ at, from, bucket_ms, buckets, before, after, complete, missing_partitions }) {
  const { tick, name } = choice.range;
  const peak = Math.max(2, ...buckets);
  const step = Math.max(2, 10 ** Math.floor(Math.log10(peak)) / 2);
  const top = Math.ceil(peak / step) * step;
  const bars = buckets.map((number, index) => {
    const start = from + index * bucket_ms;
    const label = tick < DAY ? timeOfDay(start).slice(0, 5) : instant(start + bucket_ms / 2).slice(5, 10);
    const hasTick = (start + zoneOffset(from)) % tick === 0 && index > 0 && index < buckets.length - 1;
    return bar("bucket", { from: Math.max(start, at), until: start + bucket_ms }, number, top, hasTick && label);
  });
  const total = buckets.reduce((sum, number) => sum + number);
  return [
    h("p.muted", `${plural(total, "message")} in the next ${name}, ${duration(bucket_ms)} to a bar. Select a bar to list its messages.`),
    h(
      "div.plot",
      h("div.scale", [top, top / 2, 0].map((number) => h("span", compact(number)))),
      bar("overdue", { until: at }, before, top, "overdue"),
      h("div.bars", bars),
      bar("later", { from: from + buckets.length * bucket_ms }, after, top, "later"),
    ),
    !complete && notice("warn", `This leaves out ${partitions(missing_partitions)}.`),
  ];
}

function list({ messages, next }) {
  const rows = messages.map((message) => [
    [instant(message.due), " ", message.paused ? badge("warn", "paused") : h("span.muted", relative(message.due))],
    message.id === null
      ? h("a.name.muted", { href: linkTo({ find: message.source }) }, verbatim(message.source))
      : h("a.name", { href: linkTo({ find: message.id }) }, verbatim(message.id)),
    h("span.name", verbatim(message.target)),
    h("span.name.muted", verbatim(message.tags.join(", "))),
    h("span.preview", bytes(message.value, message.value_base64)),
  ]);
  const more = () => choose({ span: choice.span, rows: choice.rows * 10 });
  return [
    h(
      "div.heading",
      h("h3", choice.span ? `Due ${describe(choice.span)}` : "Next to be delivered"),
      choice.span && h("button", { onclick: () => choose({}) }, "Clear"),
      next !== null && choice.rows < MOST_ROWS && h("button", { onclick: more }, "Show more"),
    ),
    rows.length ? table(["Due", "Id or source", "Target", "Tags", "Value"], rows) : empty("Nothing is pending here."),
    next !== null && choice.rows >= MOST_ROWS && empty(`These are the first ${count(MOST_ROWS)}. `, h("code", "kdelay ls --all"), " lists them all."),
  ];
}

/** Bars end at round times, so the first is short, and is counted apart from what is overdue. */
async function countDue({ bucket_ms, buckets }, target) {
  const at = now();
  const from = at - ((at + zoneOffset(at)) % bucket_ms);
  const [first, rest] = await Promise.all([
    get("timeline", { target, from: at, bucket_ms: from + bucket_ms - at, buckets: 1 }),
    get("timeline", { target, from: from + bucket_ms, bucket_ms, buckets: buckets - 1 }),
  ]);
  const { complete, missing_partitions } = first.complete ? rest : first;
  const counts = { before: first.before, buckets: [...first.buckets, ...rest.buckets], after: rest.after };
  return { at, from, bucket_ms, complete, missing_partitions, ...counts };
}

/** A page may end early, behind many remembered ids. */
async function firstMessages(query, isWanted) {
  let { messages, next } = await get("messages", query);
  while (next !== null && messages.length < query.limit && isWanted()) {
    const page = await get("messages", { ...query, limit: query.limit - messages.length, after: next });
    [messages, next] = [[...messages, ...page.messages], page.next];
  }
  return { messages, next };
}

export async function refreshTimeline() {
  const call = ++latestCall;
  const { target, span, rows } = choice;
  render(byId("ranges"), RANGES.map((range) =>
    h("button", { "aria-pressed": String(range === choice.range), onclick: () => choose({ range }) }, range.name)));
  const answers = await Promise.allSettled([
    countDue(choice.range, target),
    firstMessages({ target, from: span?.from, until: span?.until, limit: rows, preview_bytes: 120 }, () => call === latestCall),
  ]);
  if (call !== latestCall) return;
  const show = (id, view, { value, reason }) => render(byId(id), reason ? failure(reason) : view(value));
  show("chart", chart, answers[0]);
  show("upcoming", list, answers[1]);
}

export function offerTargets(targets) {
  const names = new Set([...targets.map(({ target }) => target), choice.target]);
  const select = byId("timeline-target");
  render(select, [...names.add("")].sort().map((name) => h("option", { value: name }, name || "All targets")));
  select.value = choice.target;
}

byId("timeline-target").onchange = (event) => choose({ target: event.target.value });
