// Cancels all that match the filters, after counting them.
//
// Invariant: what is requested after the count began is not cancelled.

import { act } from "./action.js";
import { go, linkWith } from "./address.js";
import { useAnswer } from "./answer.js";
import { coverage, get, post } from "./api.js";
import { asBody, filterFacts } from "./filters.js";
import { count, partitions, plural } from "./format.js";
import { panel } from "./panel.js";
import { muted } from "./text.js";
import { notice, paragraph, progress } from "./widgets.js";

/** @param {Filters} filters @param {number} pending @param {Work} work */
async function countMatching(filters, pending, { signal, report }) {
  let total = await get("/count", filters, signal);
  while (total.next !== null) {
    report(`Counting: ${count(total.matched)} so far`, Math.min(1, total.examined / Math.max(1, pending)));
    const more = await get("/count", { ...filters, after: total.next }, signal);
    total = { matched: total.matched + more.matched, examined: total.examined + more.examined, next: more.next, ...coverage([total, more]) };
  }
  return total;
}

/** @param {Filters} filters */
const isByDueTime = ({ from, until }) => from !== undefined || until !== undefined;

/** @param {Filters} filters @param {{ matched: number, pending: number }} shown @param {Work} work @returns {Promise<Outcome>} */
async function cancel(filters, shown, work) {
  // A reschedule, or a series' next run, may have moved a message into the range.
  const { matched } = isByDueTime(filters) ? await countMatching(filters, shown.pending, { ...work, signal: new AbortController().signal }) : shown;
  if (matched > shown.matched) return { tone: "warn", text: `Nothing was cancelled: ${plural(matched, "message")} match now.` };
  if (work.signal.aborted) return { tone: "warn", text: "Nothing was cancelled." };
  const { offset, in_force, waiting_partitions } = await post("/cancel-matching", asBody(filters));
  go(linkWith({ cancel: offset }));
  if (in_force) return { tone: "good", text: "None of them will be delivered. The page shows how far their removal is." };
  return { tone: "warn", text: `The cancel is in Kafka, and not yet known to be in force in ${partitions(waiting_partitions)}.` };
}

/** @param {Filters} given */
export const cancelMatching = (given) => act({
  title: "Cancel all that match",
  async plan(_, work) {
    const { at, pending, lag } = await get("/stats", {}, work.signal);
    const filters = { ...given, requested_until: Math.min(at, given.requested_until ?? at) };
    const { matched, complete, missing_partitions } = await countMatching(filters, pending, work);
    const isExact = complete && lag === 0;
    if (isExact && matched === 0) return { text: paragraph("Nothing that is pending matches.") };
    const amount = `${isExact ? "" : "at least "}${plural(matched, "message")}`;
    return {
      text: [
        filterFacts(filters),
        paragraph(`This cancels ${amount}. A series among them ends. It cannot be undone.`),
        !complete && notice("warn", `It also cancels what matches in ${partitions(missing_partitions)}, which could not be counted.`),
        isByDueTime(filters) && paragraph("They are counted once more first, in case another has moved into that time."),
        lag > 0 && notice("warn", `It also cancels what matches among ${plural(lag, "unread request")}.`),
      ],
      verb: `Cancel ${amount}`,
      run: (work) => cancel(filters, { matched, pending }, work),
    };
  },
});

/** @param {{ offset: number }} props */
export function CancelProgress({ offset }) {
  const status = useAnswer(String(offset), (signal) => get("/cancel-progress", { offset }, signal), { restMs: 1000 });
  return panel({ id: "cancel", title: "Cancel by filter" }, status, ({ done, cancelled, ratio, in_force, waiting_partitions }) => [
    !in_force && notice("warn", `Not known to be in force in ${partitions(waiting_partitions)}.`),
    done ? notice("good", `Done: ${plural(cancelled, "message")} removed.`) : progress(`${plural(cancelled, "message")} removed so far`, ratio),
    paragraph(muted("A partition that has changed owner counts from zero again.")),
  ]);
}
