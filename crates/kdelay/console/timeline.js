// Charts what falls due when.
//
// Invariant: the bars cover the range exactly, and all but its two ends lie on round times of the chosen zone.

import { h } from "preact";
import { linkTo } from "./address.js";
import { coverage, get } from "./api.js";
import { compact, DAY, instant, MINUTE, now, plural, sum, timeOfDay, zoneOffset } from "./format.js";

const HOUR = 60 * MINUTE;
const MOST_TICKS = 6;

/** A bar's length, on a wide screen and on a narrow one. */
export const RANGES = [
  { name: "10 min", ms: 10 * MINUTE, bars: [10_000, MINUTE] },
  { name: "1 h", ms: HOUR, bars: [MINUTE, 10 * MINUTE] },
  { name: "24 h", ms: DAY, bars: [30 * MINUTE, 3 * HOUR] },
  { name: "7 d", ms: 7 * DAY, bars: [3 * HOUR, DAY] },
  { name: "90 d", ms: 90 * DAY, bars: [DAY, 14 * DAY] },
];

/** @typedef {(typeof RANGES)[number]} Range */

/** Where the bars begin and end. A day on which the clocks change makes a longer or a shorter bar. @param {number} from @param {number} until @param {number} step */
export function edges(from, until, step) {
  const all = [from];
  for (let at = from; at < until; all.push(at)) {
    const offset = zoneOffset(at);
    const round = at + step - ((at + offset) % step);
    const shifted = round + offset - zoneOffset(round);
    at = Math.min(until, step > HOUR && shifted > at && zoneOffset(shifted) !== offset ? shifted : round);
  }
  return all;
}

/** One call counts bars of one length. @param {Range} range @param {string | undefined} target @param {AbortSignal} signal */
export async function countDue({ ms, bars }, target, signal) {
  const [at, step] = [now(), bars[matchMedia("(max-width: 700px)").matches ? 1 : 0]];
  const bounds = edges(at, at + ms, step);
  /** @type {{ from: number, bucket_ms: number, buckets: number }[]} */
  const runs = [];
  for (const [index, from] of bounds.slice(0, -1).entries()) {
    const [last, bucket_ms] = [runs.at(-1), bounds[index + 1] - from];
    if (last?.bucket_ms === bucket_ms) last.buckets += 1;
    else runs.push({ from, bucket_ms, buckets: 1 });
  }
  const parts = await Promise.all(runs.map((run) => get("/timeline", { target, ...run }, signal)));
  const counts = parts.flatMap((part) => part.buckets);
  return { bounds, step, counts, before: parts[0].before, after: parts[parts.length - 1].after, ...coverage(parts) };
}

/** The chart is one stop for Tab, and the arrows move within it. @param {import("preact").TargetedKeyboardEvent<HTMLElement>} event */
function moveFocus(event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const bars = [...event.currentTarget.querySelectorAll("a")];
  if (step) bars[bars.findIndex((bar) => bar === event.target) + step]?.focus();
}

/** @param {Awaited<ReturnType<typeof countDue>>} due @param {Range} range @param {string | undefined} target */
export function chart({ bounds, step, counts, before, after, complete }, range, target) {
  const peak = Math.max(2, ...counts);
  const unit = Math.max(2, 10 ** Math.floor(Math.log10(peak)) / 2);
  const top = Math.ceil(peak / unit) * unit;
  const all = [before, ...counts, after];
  const tickEvery = Math.ceil(counts.length / (counts.length < 16 ? 2 : MOST_TICKS));

  const bars = all.map((number, index) => {
    const [from, until] = [bounds[index - 1], bounds[index]];
    const kind = from === undefined ? "overdue" : until === undefined ? "later" : "bucket";
    const time = range.ms > DAY ? instant(from).slice(5, step < DAY ? 16 : 10) : timeOfDay(from).slice(0, step < MINUTE ? 8 : 5);
    const tick = kind === "bucket" ? (index % tickEvery === 3 && index < counts.length ? time : undefined) : kind;
    const when = [from && `from ${instant(from)}`, until && `before ${instant(until)}`].filter(Boolean).join(" and ");
    const label = `${plural(number, "message")} due ${when}`;
    const common = { key: kind === "bucket" && index < counts.length ? until : kind + index, class: `bar ${kind}`, "data-tick": tick };
    if (number === 0) return h("span", common);
    return h("a", {
      ...common,
      href: linkTo({ view: "pending", target, from, until }),
      title: label,
      "aria-label": label,
      "data-count": kind === "bucket" ? undefined : compact(number),
      tabindex: index === all.findIndex(Boolean) ? 0 : -1,
      style: { "--fill": Math.min(1, number / top) },
    });
  });
  const total = `${complete ? "" : "At least "}${plural(sum(counts), "message")}`;
  return [
    h("p", { class: "muted" }, `${total} in the next ${range.name}. Select a bar to list its messages.`),
    h(
      "div",
      { class: "plot", role: "group", "aria-label": "Messages by due time; use the arrow keys", onKeyDown: moveFocus },
      h("div", { class: "scale", "aria-hidden": true }, [top, top / 2, 0].map((number) => h("span", null, compact(number)))),
      bars[0],
      h("div", { class: "bars" }, bars.slice(1, -1)),
      bars.at(-1),
    ),
  ];
}
