// The headline figures, with their course since the page was opened.

import { h } from "preact";
import { compact, count, duration, size, sum } from "./format.js";

const WINDOW_MS = 300_000;

/** @typedef {{ at: number, ms: number, pending: number, lag: number, scheduled: number, delivered: number, lateness: number[] }} Step */

/** @type {{ at: number, stats: Api["Stats"] } | null} */
let previous = null;
/** @type {Step[]} */
let steps = [];

/** What happened between two answers. Counters are per instance, and restart with it. @param {Api["Stats"]} earlier @param {Api["Stats"]} later */
function between(earlier, later) {
  const step = { scheduled: 0, delivered: 0, lateness: later.lateness.counts.map(() => 0) };
  const bounds = later.lateness.bounds_seconds;
  for (const { instance, counters, lateness } of later.instances) {
    const before = earlier.instances.find((it) => it.instance === instance);
    if (!counters || !lateness || !before?.counters) continue;
    if (counters.scheduled < before.counters.scheduled || counters.delivered < before.counters.delivered) continue;
    step.scheduled += counters.scheduled - before.counters.scheduled;
    step.delivered += counters.delivered - before.counters.delivered;
    lateness.counts.forEach((total, bucket) => {
      const common = bounds.findIndex((bound) => bound >= lateness.bounds_seconds[bucket]);
      step.lateness[common < 0 ? bounds.length : common] += Math.max(0, total - (before.lateness?.counts[bucket] ?? 0));
    });
  }
  return step;
}

/** An incomplete answer would look like a fall, so it is no part of the course. @param {Api["Stats"]} stats */
export function noteFigures(stats) {
  const at = performance.now();
  steps = steps.filter((step) => at - step.at < WINDOW_MS);
  if (previous && stats.complete && at - previous.at < WINDOW_MS) {
    steps.push({ at, ms: at - previous.at, pending: stats.pending, lag: stats.lag, ...between(previous.stats, stats) });
  }
  previous = stats.complete ? { at, stats } : null;
}

/** The bucket that holds this share of the deliveries. @param {number[]} counts @param {number} share */
function quantile(counts, share) {
  let left = Math.max(1, sum(counts) * share);
  return counts.findIndex((inBucket) => (left -= inBucket) <= 0);
}

/** @param {number[]} values */
function sparkline(values) {
  const top = Math.max(...values) || 1;
  const points = values.map((value, index) => `${(100 * index) / (values.length - 1)},${22 - (20 * value) / top}`).join(" ");
  return h("svg", { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": true },
    values.length > 1 && [h("polygon", { points: `0,24 ${points} 100,24` }), h("polyline", { points })]);
}

/** @param {string} name @param {Content} figure @param {string} note @param {number[]} course */
const tile = (name, figure, note, course) =>
  h("div", { class: "card tile" }, h("h3", null, name), h("p", { class: "figure" }, figure), h("p", { class: "muted" }, note), sparkline(course));

/** @param {string} name @param {"scheduled" | "delivered"} counter @param {Api["Stats"]} stats */
function rateTile(name, counter, { complete, counters }) {
  /** @param {Step[]} some */
  const rate = (some) => (1000 * sum(some.map((it) => it[counter]))) / sum(some.map((it) => it.ms));
  const figure = steps.length && complete ? [compact(rate(steps.slice(-5))), h("small", null, " /s")] : "–";
  return tile(name, figure, `${complete ? "" : "≥ "}${count(counters[counter])} since start`, steps.map((it) => rate([it])));
}

/** @param {Api["Stats"]} stats */
function latenessTile({ complete, lateness: { bounds_seconds: bounds, counts } }) {
  const recent = counts.map((_, bucket) => sum(steps.map((step) => step.lateness[bucket] ?? 0)));
  const shown = sum(recent) ? recent : counts;
  const period = sum(recent) ? `last ${duration(Math.min(WINDOW_MS, sum(steps.map((step) => step.ms))))}` : "since start";
  /** @param {number} share */
  const words = (share) => {
    const bound = bounds.at(quantile(shown, share));
    return bound === undefined ? `> ${duration(1000 * Math.max(...bounds))}` : `≤ ${duration(1000 * bound)}`;
  };
  const course = steps.map((step) => quantile(step.lateness, 0.99) + 1);
  if (!complete || !sum(shown)) return tile("Lateness, p99", "–", complete ? "no deliveries yet" : "not known", course);
  return tile("Lateness, p99", words(0.99), `median ${words(0.5)}, ${period}`, course);
}

/** @param {Api["Stats"]} stats */
export function tiles(stats) {
  const atLeast = stats.complete ? "" : "≥ ";
  return [
    tile("Pending", atLeast + count(stats.pending), atLeast + size(stats.pending_bytes), steps.map((it) => it.pending)),
    rateTile("Scheduled", "scheduled", stats),
    rateTile("Delivered", "delivered", stats),
    latenessTile(stats),
    tile("Unread requests", atLeast + count(stats.lag), "waiting in the intake", steps.map((it) => it.lag)),
  ];
}
