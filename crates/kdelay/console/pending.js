// Browses the pending messages, or the series among them.
//
// Invariant: "nothing" is said only when every partition has answered.

import { h } from "preact";
import { linkToMessage, numberAt, textAt } from "./address.js";
import { useAnswer } from "./answer.js";
import { listMessages, session } from "./api.js";
import { cancelMatching, CancelProgress } from "./cancel.js";
import { changeButtons } from "./changes.js";
import { filterForm, filtersAt, hasAny } from "./filters.js";
import { count, instant, relative } from "./format.js";
import { panel } from "./panel.js";
import { bytes, muted, verbatim } from "./text.js";
import { badge, button, empty, link, pager, table } from "./widgets.js";

const PAGE_ROWS = 50;
export const LISTED_BYTES = 80;

/** A list is asked for again as soon as the figures change, so that the two agree. @param {Answer<Api["Stats"]>} stats */
export const pendingNews = ({ value }) => ({ restMs: 10_000, news: JSON.stringify([value?.pending, value?.counters, value?.missing_partitions]) });

/** A series' source changes with each occurrence. @param {Api["Message"]} message */
const keyOf = ({ source }) => source.split("#")[0];
/** @param {Api["Message"]} message */
const name = (message) => link(linkToMessage(message), verbatim(message.id ?? message.source));
/** @param {Api["Message"]} message */
const due = (message) => [h("time", null, instant(message.due)), " ", message.paused ? badge("warn", "paused") : muted(relative(message.due))];

/** @param {Api["MessagePage"]} page @param {string} none */
const nothing = ({ complete }, none) => empty(complete ? none : "None in the partitions that answered.");

/** @param {Api["MessagePage"]} page @param {string} none */
export function messageTable(page, none) {
  if (!page.messages.length) return nothing(page, none);
  return table(["Id or source", "Due", "Target", "Tags", "Value"], page.messages.map((message) => ({
    key: keyOf(message),
    cells: [
      name(message),
      due(message),
      verbatim(message.target),
      message.tags.map((tag) => [badge("plain", verbatim(tag)), " "]),
      h("code", { class: "muted" }, bytes(message.value, message.value_base64), message.value_bytes > LISTED_BYTES && "…"),
    ],
  })));
}

/** @param {Api["MessagePage"]} page @param {string} none */
function seriesTable(page, none) {
  if (!page.messages.length) return nothing(page, none);
  const headings = ["Id", "Target", "Repeats", "Next", "Then", "#Runs left", ...(session.canWrite ? ["#Change"] : [])];
  return table(headings, page.messages.map((message) => ({
    key: keyOf(message),
    cells: [
      name(message),
      verbatim(message.target),
      verbatim(message.series ?? ""),
      due(message),
      message.next_times?.slice(1, 3).map((at) => h("div", null, h("time", null, instant(at)))),
      message.runs_left === undefined ? (message.options.end === undefined ? "no end" : `until ${instant(message.options.end)}`) : count(message.runs_left),
      ...(session.canWrite ? [changeButtons(message, true)] : []),
    ],
  })));
}

/** @param {{ stats: Answer<Api["Stats"]> }} props */
export function Pending({ stats }) {
  const [filters, after, offset, isSeries] = [filtersAt(), textAt("after"), numberAt("cancel"), textAt("view") === "series"];
  const query = { ...filters, after, limit: PAGE_ROWS, preview_bytes: LISTED_BYTES };
  const page = useAnswer(JSON.stringify(query), (signal) => listMessages(query, signal), pendingNews(stats));
  const none = after ? "There are no more." : hasAny(filters) ? "Nothing that is pending matches." : "Nothing is pending.";
  const controls = session.canWrite && hasAny(filters) && button("Cancel all that match…", () => cancelMatching(filters));
  return [
    filterForm(filters),
    offset !== undefined && h(CancelProgress, { offset }),
    panel({ id: "messages", title: isSeries ? "Series" : "Pending messages, soonest first", controls }, page, (value) =>
      [(isSeries ? seriesTable : messageTable)(value, none), pager(value.next)]),
  ];
}
