// Answers "is anything wrong, and why?" from the cluster's statistics.
//
// Invariant: all is never said to be well while a partition is not accounted for.

import { h } from "preact";
import { linkTo } from "./address.js";
import { duration, partitions, plural, timeOfDay } from "./format.js";
import { lostInstances } from "./lost.js";
import { verbatim } from "./text.js";
import { link, notice } from "./widgets.js";

const LATE_MS = 5000;
const LAG_TO_MENTION = 10_000;
/** @type {Tone[]} */
const TONES = ["bad", "warn", "held", "good"];
/** @type {[Api["Partition"]["state"], Tone, string, string][]} */
const PARTITION_FINDINGS = [
  ["halted", "bad", "Halted", "Nothing there is delivered."],
  ["unknown", "bad", "No answer", "The figures leave out what is there."],
  ["restoring", "warn", "Restoring", "Deliveries there wait, and are not counted."],
  ["intake-paused", "warn", "Intake paused", "New requests wait in Kafka; delivery goes on."],
];

/** @typedef {{ tone: Tone, title: string, detail?: string | null, link: string }} Finding */

/** A target that is held back on purpose is not late. @param {Api["Target"]} target @returns {[Tone, string]} */
export function targetState({ fault, paused, rate_limit, overdue_ms, redirect }) {
  if (paused) return ["held", "paused"];
  if (fault) return ["bad", fault];
  if (overdue_ms < LATE_MS) return redirect ? ["held", "redirected"] : ["good", "on time"];
  return rate_limit ? ["held", "rate-limited"] : ["bad", "late"];
}

/** @param {Tone} a @param {Tone} b */
export const worstFirst = (a, b) => TONES.indexOf(a) - TONES.indexOf(b);

/** @param {Api["Stats"]} stats @returns {Generator<Finding>} */
function* findings(stats) {
  const link = linkTo({ view: "cluster" });
  for (const { instance, state, detail } of stats.instances) {
    if (state === "unreachable") yield { tone: "bad", title: `Instance ${instance} did not answer`, detail, link };
    if (state === "not-ready") yield { tone: "warn", title: `Instance ${instance} is not ready`, detail, link };
  }
  for (const { instance, seen } of lostInstances(stats)) {
    yield { tone: "warn", title: `Instance ${instance} has gone`, detail: `It has not been seen with a partition since ${timeOfDay(seen)}.`, link };
  }
  for (const [state, tone, what, advice] of PARTITION_FINDINGS) {
    const found = stats.partitions.filter((partition) => partition.state === state);
    if (!found.length) continue;
    const cause = state !== "unknown" && found[0].detail ? ` Cause: ${found[0].detail}` : "";
    yield { tone, title: `${what}: ${partitions(found.map((it) => it.partition))}`, detail: advice + cause, link };
  }
  for (const target of stats.targets) {
    const [tone, state] = targetState(target);
    if (tone === "good") continue;
    const waited = target.overdue_ms > 0 && `Its oldest due message has waited ${duration(target.overdue_ms)}.`;
    const remedy = target.fault && `For the remedy, run: kdelay doctor --target ${target.target}`;
    const detail = [waited, remedy].filter(Boolean).join(" ");
    yield { tone, title: `${target.target} is ${state}`, detail, link: linkTo({ view: "targets", name: target.target }) };
  }
  if (stats.lag >= LAG_TO_MENTION) {
    yield { tone: "warn", title: `${plural(stats.lag, "request")} unread`, detail: "Some of them may be due already.", link };
  }
}

/** @param {Api["Stats"]} stats */
export const troubles = (stats) => [...findings(stats)].filter(({ tone }) => tone !== "held").length;

/** @param {Api["Stats"]} stats @param {boolean} isFull or only the worst, above another view @param {boolean} isFresh */
export function health(stats, isFull, isFresh) {
  const found = [...findings(stats)].filter(({ tone }) => isFull || tone !== "held").sort((a, b) => worstFirst(a.tone, b.tone));
  const most = isFull ? 8 : 2;
  const scope = `${plural(stats.partitions.length, "partition")} on ${plural(stats.instances.length, "instance")}.`;
  const isWell = isFull && isFresh && stats.complete && !troubles(stats);
  return [
    isWell && notice("good", h("strong", null, found.length ? "All else is on time" : "All is on time"), " ", scope),
    found.slice(0, most).map(({ tone, title, detail, link: href }) =>
      h("p", { key: title, class: `notice ${tone}` }, h("strong", null, link(href, verbatim(title))), " ", detail && verbatim(detail))),
    found.length > most && h("p", null, link(linkTo({ view: isFull ? "targets" : null }), `And ${found.length - most} more`)),
  ];
}
