// Lists dead letters, and sends them again.
//
// Invariant: one that this page has resent is not offered again, since it would arrive twice.

import { get, linkTo, post } from "./api.js";
import { ask, badge, byId, empty, facts, failure, h, render, table, toast, verbatim } from "./dom.js";
import { instant, preciseInstant } from "./format.js";
import { openDrawer, payload, PREVIEW_BYTES } from "./message.js";

const PAGE_ROWS = 10;

const resent = new Set();
/** The cursors that lead to the page on show. */
let trail = [];
let page = { dead_letters: [], next: null };
let latestCall = 0;

const placeOf = ({ partition, offset }) => `${partition}/${offset}`;

async function resend(letter) {
  const send = async (dry_run) => {
    const dead_letters = [{ partition: letter.partition, offset: letter.offset }];
    const [result] = (await post("dead-letters/resend", { dead_letters, dry_run })).results;
    if (result.outcome === "refused") throw new Error(`Not resent: ${result.detail}`);
    return result;
  };
  try {
    const { target } = await send(true);
    const consequence = "It goes as a new message without an id, at its original due time. " +
      "The dead letter stays in its topic: if someone has resent it before, it arrives twice.";
    if (!(await ask([`Resend ${placeOf(letter)} to `, verbatim(target ?? "its target"), "?"], consequence, "Resend"))) return;
    await send(false);
    resent.add(placeOf(letter));
    toast("good", `Resent ${placeOf(letter)}.`);
    show();
  } catch (error) {
    toast("bad", verbatim(error.message));
  }
}

function inspect(letter) {
  const text = (value) => value && verbatim(value);
  const headers = letter.headers.map(([name, value]) => [verbatim(name), ": ", verbatim(value ?? "null"), "\n"]);
  openDrawer(`Dead letter ${placeOf(letter)}`, facts(
    ["Reason", letter.reason && badge("bad", verbatim(letter.reason))],
    ["Detail", text(letter.detail)],
    ["Id", letter.id && h("a", { href: linkTo({ find: letter.id }) }, verbatim(letter.id))],
    ["Target", text(letter.target)],
    ["Due", letter.due && preciseInstant(letter.due)],
    ["Source", letter.source && h("code", verbatim(letter.source))],
    ...payload(letter),
    ["Headers", h("pre", headers)],
  ));
}

function show() {
  const rows = page.dead_letters.map((letter) => [
    letter.at === null ? "–" : instant(letter.at),
    badge("bad", verbatim(letter.reason ?? "unknown")),
    h("span.name", verbatim(letter.id ?? "–")),
    h("span.name", verbatim(letter.target ?? "–")),
    h("span.sentence", verbatim(letter.detail ?? "")),
    [
      h("button", { onclick: () => inspect(letter) }, "Inspect"),
      resent.has(placeOf(letter))
        ? h("button", { disabled: true }, "Resent")
        : h("button", { onclick: () => resend(letter) }, "Resend"),
    ],
  ]);
  render(
    byId("dead"),
    rows.length
      ? table(["When", "Reason", "Id", "Target", "Detail", "#"], rows)
      : empty(page.next === null ? "No dead letters." : "None among these; older ones remain."),
    h(
      "div.actions",
      trail.length > 0 && h("button", { onclick: () => load(trail.slice(0, -1)) }, "Newer"),
      page.next !== null && h("button", { onclick: () => load([...trail, page.next]) }, "Older"),
    ),
  );
}

async function load(cursors) {
  const call = ++latestCall;
  const query = { reason: byId("dead-reason").value, after: cursors.at(-1), limit: PAGE_ROWS, preview_bytes: PREVIEW_BYTES };
  try {
    const answer = await get("dead-letters", query);
    if (call !== latestCall) return;
    [page, trail] = [answer, cursors];
    show();
  } catch (error) {
    if (call === latestCall) render(byId("dead"), failure(error));
  }
}

let countAtLoad = null;

/** Reads the topic only when there is news, and leaves a reader of older pages in peace. */
export async function refreshDeadLetters(count) {
  if (count === countAtLoad || trail.length) return;
  countAtLoad = count;
  await load([]);
}

byId("dead-reason").onchange = byId("dead-refresh").onclick = () => load([]);
