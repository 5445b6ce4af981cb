// Shows the instances with their partitions, standby copies and restores.

import { h } from "preact";
import { act } from "./action.js";
import { refreshAll } from "./answer.js";
import { post, session } from "./api.js";
import { field } from "./form.js";
import { count, duration, fullInstant, partitions, plural, size, timeOfDay } from "./format.js";
import { forgetInstance, lostInstances } from "./lost.js";
import { panel } from "./panel.js";
import { muted, verbatim } from "./text.js";
import { badge, button, paragraph, progress, table } from "./widgets.js";

/** @type {Record<Api["Instance"]["state"] | Api["Partition"]["state"], Tone>} */
const TONE_OF = {
  ready: "good",
  running: "good",
  "not-ready": "warn",
  restoring: "warn",
  "intake-paused": "warn",
  unreachable: "bad",
  halted: "bad",
  unknown: "bad",
};

/** @param {Api["Instance"]} instance @param {number} total the intake's partitions */
function copies({ state, standby, partitions: owned }, total) {
  if (!standby) return muted(state === "unreachable" ? "not known" : "none");
  return `${count(standby.partitions)} of ${plural(total - owned.length, "other partition")}, ${plural(standby.lag, "record")} behind`;
}

/** @param {NonNullable<Api["Instance"]["restore"]>} status */
const restore = ({ ratio, remaining_seconds: left }) =>
  progress(`Reading the state log${left === null ? "" : `, about ${duration(1000 * Math.ceil(left))} left`}`, ratio);

/** @param {Api["Stats"]} stats */
function instanceTable(stats) {
  const present = stats.instances.map((it) => ({
    key: it.instance,
    cells: [
      [verbatim(it.instance), h("br", null), muted(verbatim(it.url))],
      [
        badge(TONE_OF[it.state], it.state),
        it.detail && paragraph(verbatim(it.detail)),
        it.restore && restore(it.restore),
      ],
      it.partitions.length ? partitions(it.partitions) : "none",
      copies(it, stats.partitions.length),
    ],
  }));
  const lost = lostInstances(stats).map(({ instance, url, seen }) => ({
    key: instance,
    cells: [
      [verbatim(instance), h("br", null), muted(verbatim(url))],
      [badge("warn", "gone"), ` since ${timeOfDay(seen)} `, button("Dismiss", () => (forgetInstance(instance), refreshAll()), instance)],
      "none",
      muted("not known"),
    ],
  }));
  return table(["Instance", "State", "Owns", "Standby copies"], [...present, ...lost]);
}

/** A partition that is not running does not know what it holds. @param {Api["Stats"]} stats */
const partitionTable = (stats) => table(["Partition", "State", "Instance", "#Pending", "#Size", "#Unread"], stats.partitions.map((it) => {
  /** @param {number | null} number @param {(number: number) => string} words */
  const figure = (number, words) => (number === null || stats.missing_partitions.includes(it.partition) ? muted("not known") : words(number));
  return {
    key: String(it.partition),
    cells: [
      String(it.partition),
      [badge(TONE_OF[it.state], it.state), " ", it.detail && verbatim(it.detail)],
      it.instance === null ? muted("no owner") : verbatim(it.instance),
      figure(it.pending, count),
      figure(it.pending_bytes, size),
      figure(it.lag, count),
    ],
  };
}));

const advance = () => act({
  title: "Advance the clock",
  fields: field("By", "by", { placeholder: "30d" }),
  plan: ({ by }) => ({
    text: paragraph("All that falls due in that time is delivered, in every intake. The clock cannot go back."),
    verb: `Advance by ${by}`,
    run: by === undefined ? undefined : async ({ signal, report }) => {
      let step = await post("/advance", { for: by });
      while (!step.done && !signal.aborted) {
        report(`${duration(step.left_ms)} to go`);
        step = await post("/advance", { for: `${step.left_ms}ms` });
      }
      return { tone: "good", text: `It is now ${fullInstant(step.now)}.` };
    },
  }),
});

/** @param {{ stats: Answer<Api["Stats"]> }} props */
export function Cluster({ stats }) {
  const controls = session.isEmbedded && session.canWrite && button("Advance the clock…", advance);
  return [
    panel({ id: "instances", title: "Instances", controls }, stats, instanceTable),
    panel({ id: "partitions", title: "Partitions" }, stats, partitionTable),
  ];
}
