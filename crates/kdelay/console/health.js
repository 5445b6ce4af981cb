// Answers "is anything wrong, and why?" from the cluster's statistics.
//
// Invariant: all is never said to be well while a partition is not accounted for.

import { byId, h, notice, render, verbatim } from "./dom.js";
import { compact, count, duration, partitions, plural, size } from "./format.js";

const LATE_MS = 5000;
const LAG_TO_MENTION = 10_000;
const WINDOW_MS = 300_000;
const MOST_FINDINGS = 8;
const TONES = ["bad", "warn", "held", "good"];

/** A target that is held back on purpose is not late. */
export function targetState({ fault, paused, rate_limit, overdue_ms }) {
  if (paused) return ["held", "paused"];
  if (fault) return ["bad", fault];
  if (overdue_ms < LATE_MS) return ["good", "on time"];
  return rate_limit ? ["held", "rate-limited"] : ["bad", "late"];
}

function* findings(stats) {
  for (const { instance, state, detail } of stats.instances) {
    if (state === "unreachable") yield ["bad", `Instance ${instance} did not answer`, detail];
    if (state === "not-ready") yield ["warn", `Instance ${instance} is not ready`, detail];
  }
  for (const [state, tone, what, advice] of [
    ["halted", "bad", "Halted", "Nothing there is delivered."],
    ["unknown", "bad", "No answer", "The figures below leave out what is there."],
    ["restoring", "warn", "Restoring", "Deliveries there wait, and are not counted below."],
    ["intake-paused", "warn", "Intake paused", "New requests wait in Kafka; delivery goes on."],
  ]) {
    const found = stats.partitions.filter((partition) => partition.state === state);
    if (!found.length) continue;
    const cause = state !== "unknown" && found[0].detail ? ` Cause: ${found[0].detail}` : "";
    yield [tone, `${what}: ${partitions(found.map((it) => it.partition))}`, advice + cause];
  }
  for (const target of stats.targets) {
    const [tone, state] = targetState(target);
    const waited = target.overdue_ms > 0 && `Its oldest due message has waited ${duration(target.overdue_ms)}.`;
    const detail = [waited, target.fault && `For the remedy, run: kdelay doctor --target ${target.target}`].filter(Boolean).join(" ");
    if (tone !== "good") yield [tone, `${target.target} is ${state}`, detail];
  }
  if (stats.lag >= LAG_TO_MENTION) {
    yield ["warn", `${plural(stats.lag, "request")} unread`, "Some of them may be due already."];
  }
}

function showFindings(stats) {
  const found = [...findings(stats)];
  const troubles = found.filter(([tone]) => tone !== "held").length;
  if (!troubles) {
    const scope = `${plural(stats.partitions.length, "partition")} on ${plural(stats.instances.length, "instance")}`;
    found.unshift(["good", found.length ? "All else is on time" : "All is on time", `${scope}.`]);
  }
  found.sort(([a], [b]) => TONES.indexOf(a) - TONES.indexOf(b));
  render(
    byId("findings"),
    found.slice(0, MOST_FINDINGS).map(([tone, title, detail]) =>
      notice(tone, h("strong", verbatim(title)), " ", detail ? verbatim(detail) : null)),
    found.length > MOST_FINDINGS && h("p.muted", `And ${found.length - MOST_FINDINGS} more: see the tables below.`),
  );
  document.title = `${troubles ? `(${troubles}) ` : ""}${stats.intake} · kdelay`;
}

/** What happened between two answers. Counters are per instance, and restart with it. */
function between(earlier, later) {
  const step = { scheduled: 0, delivered: 0, lateness: later.lateness.counts.map(() => 0) };
  const bounds = later.lateness.bounds_seconds;
  for (const { instance, counters, lateness } of later.instances) {
    const before = earlier.instances.find((it) => it.instance === instance);
    if (!counters || !before?.counters) continue;
    if (Object.keys(counters).some((name) => counters[name] < before.counters[name])) continue;
    step.scheduled += counters.scheduled - before.counters.scheduled;
    step.delivered += counters.delivered - before.counters.delivered;
    lateness.counts.forEach((total, bucket) => {
      const common = bounds.findIndex((bound) => bound >= lateness.bounds_seconds[bucket]);
      step.lateness[common < 0 ? bounds.length : common] += Math.max(0, total - (before.lateness.counts[bucket] ?? 0));
    });
  }
  return step;
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The bucket that holds this share of the deliveries. */
function quantile(counts, share) {
  let left = Math.max(1, sum(counts) * share);
  return counts.findIndex((inBucket) => (left -= inBucket) <= 0);
}

function sparkline(values) {
  if (values.length < 2) return h("svg");
  const top = Math.max(...values) || 1;
  const points = values.map((value, index) => `${(100 * index) / (values.length - 1)},${22 - (20 * value) / top}`);
  const frame = { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" };
  return h("svg", frame, h("polygon", { points: `0,24 ${points.join(" ")} 100,24` }), h("polyline", { points: points.join(" ") }));
}

const tile = (name, figure, note, history) =>
  h("div.card.tile", h("h2", name), h("p.figure", figure), h("p.muted", note), sparkline(history));

let previous = null;
let steps = [];

function record(stats) {
  const at = performance.now();
  steps = steps.filter((step) => at - step.at < WINDOW_MS);
  if (previous && at - previous.at < WINDOW_MS) {
    const { pending, lag } = stats;
    steps.push({ at, ms: at - previous.at, pending, lag, ...between(previous.stats, stats) });
  }
  previous = { at, stats };
}

function rateTile(name, counter, stats) {
  const rate = (some) => (1000 * sum(some.map((it) => it[counter]))) / sum(some.map((it) => it.ms));
  const figure = steps.length ? [compact(rate(steps.slice(-5))), h("small", " /s")] : "–";
  return tile(name, figure, `${count(stats.counters[counter])} since start`, steps.map((it) => rate([it])));
}

function latenessTile({ lateness: { bounds_seconds: bounds, counts } }) {
  const recent = counts.map((_, bucket) => sum(steps.map((step) => step.lateness[bucket] ?? 0)));
  const [shown, period] = sum(recent)
    ? [recent, `last ${duration(Math.min(WINDOW_MS, sum(steps.map((step) => step.ms))))}`]
    : [counts, "since start"];
  const words = (share) => {
    const bound = bounds[quantile(shown, share)];
    return bound === undefined ? `> ${duration(1000 * bounds.at(-1))}` : `≤ ${duration(1000 * bound)}`;
  };
  const history = steps.map((step) => quantile(step.lateness, 0.99) + 1);
  if (!sum(shown)) return tile("Lateness, p99", "–", "no deliveries yet", history);
  return tile("Lateness, p99", words(0.99), `median ${words(0.5)}, ${period}`, history);
}

export function showHealth(stats) {
  record(stats);
  showFindings(stats);
  const atLeast = stats.complete ? "" : "≥ ";
  render(
    byId("tiles"),
    tile("Pending", atLeast + count(stats.pending), size(stats.pending_bytes), steps.map((it) => it.pending)),
    rateTile("Scheduled", "scheduled", stats),
    rateTile("Delivered", "delivered", stats),
    latenessTile(stats),
    tile("Unread requests", atLeast + count(stats.lag), "waiting in the intake", steps.map((it) => it.lag)),
  );
}
