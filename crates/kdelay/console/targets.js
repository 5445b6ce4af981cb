// Lists the targets, and pauses, limits and redirects them.
//
// Invariant: rows keep the order of their names, so that none moves from under the pointer when its state changes.

import { h } from "preact";
import { act } from "./action.js";
import { go, linkTo, textAt } from "./address.js";
import { get, post, session } from "./api.js";
import { field, withValues } from "./form.js";
import { count, duration, plural } from "./format.js";
import { targetState } from "./health.js";
import { panel } from "./panel.js";
import { verbatim } from "./text.js";
import { actions, badge, button, empty, link, pager, paragraph, table } from "./widgets.js";

const PAGE_ROWS = 50;

/** @param {string} target @param {AbortSignal} signal */
async function holdings(target, signal) {
  const { targets, complete } = await get("/stats", {}, signal);
  const pending = targets.find((it) => it.target === target)?.pending ?? 0;
  return paragraph(verbatim(target), ` has ${complete ? "" : "at least "}${plural(pending, "pending message")}.`);
}

/** @param {Content} text @returns {Outcome} */
const done = (text) => ({ tone: "good", text: [text, " Instances follow within about a second."] });

/** @param {{ target: string, paused: boolean }} shown */
function togglePause({ target, paused }) {
  const [verb, consequence] = paused
    ? ["Resume", "What fell due meanwhile is delivered at once, within its rate limit if it has one."]
    : ["Pause", "Every instance holds them back until it is resumed. Other targets go on."];
  act({
    title: [`${verb} `, verbatim(target), "?"],
    plan: async (_, { signal }) => ({
      text: [await holdings(target, signal), paragraph(consequence)],
      verb: `${verb} 1 target`,
      run: () => post(paused ? "/resume" : "/pause", { target }).then(() => done(`${verb}d.`)),
    }),
  });
}

/** @param {Pick<Api["Target"], "target" | "rate_limit" | "rate_limit_overridden">} shown */
const limit = ({ target, rate_limit, rate_limit_overridden }) => act({
  title: ["Limit ", verbatim(target)],
  fields: field("Messages a second, or empty for no limit", "rate", { type: "number", min: 0, step: "any", defaultValue: rate_limit?.toString() }),
  async plan(given, { signal }) {
    const rate = given.rate === undefined ? null : Number(given.rate);
    if (rate !== null && rate <= 0) return { text: paragraph("Give a number above 0. To stop a target, pause it.") };
    const text = await holdings(target, signal);
    if (rate === null && !rate_limit_overridden) return { text: [text, rate_limit !== null && paragraph("Its limit is in the configuration. Here it can only be changed.")] };
    return {
      text: [text, paragraph(rate === null ? "The configured limit, if there is one, holds again." : `All instances together deliver at most ${rate} a second.`)],
      verb: rate === null ? "Remove the limit" : `Limit to ${rate} a second`,
      run: () => post("/limit", { target, rate }).then(() => done(rate === null ? "Removed." : "Limited.")),
    };
  },
});

/** @param {Pick<Api["Target"], "target" | "redirect">} shown */
const redirect = ({ target, redirect }) => act({
  title: ["Redirect ", verbatim(target)],
  fields: field("To this topic, or empty for no redirect", "to", { defaultValue: redirect ?? "" }),
  async plan(given, { signal }) {
    const [to, text] = [given.to?.trim() || null, await holdings(target, signal)];
    if (to === redirect) return { text };
    return {
      text: [text, paragraph("Those, and all later ones, are delivered to ", verbatim(to ?? target), " when they fall due.")],
      verb: to === null ? "End the redirect" : "Redirect 1 target",
      run: () => post("/redirect", { target, to }).then(() => done(to === null ? "Ended." : "Redirected.")),
    };
  },
});

/** @param {Parameters<typeof togglePause>[0] & Parameters<typeof limit>[0] & Parameters<typeof redirect>[0]} it */
const levers = (it) => [
  button(it.paused ? "Resume" : "Pause", () => togglePause(it), it.target),
  button("Limit", () => limit(it), it.target),
  button("Redirect", () => redirect(it), it.target),
];

/** @param {Api["Stats"]} stats @param {string} name */
function list({ targets, complete }, name) {
  const after = textAt("after") ?? "";
  const matching = targets.filter(({ target }) => target.toLowerCase().includes(name.toLowerCase()) && target > after);
  const page = matching.sort((a, b) => (a.target < b.target ? -1 : 1)).slice(0, PAGE_ROWS);
  const rows = page.map((it) => {
    const [tone, state] = targetState(it);
    return {
      key: it.target,
      cells: [
        link(linkTo({ view: "pending", target: it.target }), verbatim(it.target)),
        tone === "good" && !complete ? badge("plain", "not known") : badge(tone, verbatim(state)),
        (complete ? "" : "≥ ") + count(it.pending),
        it.overdue_ms ? duration(it.overdue_ms) : "",
        it.rate_limit ? `${it.rate_limit}/s` : "",
        it.redirect && verbatim(it.redirect),
        ...(session.canWrite ? [levers(it)] : []),
      ],
    };
  });
  const none = name ? "No target matches" : "No target has pending messages";
  const unlisted = { target: name, paused: false, rate_limit: null, rate_limit_overridden: false, redirect: null };
  return [
    rows.length
      ? table(["Target", "State", "#Pending", "#Overdue", "#Limit", "Redirected to", ...(session.canWrite ? ["#Change"] : [])], rows)
      : empty(none, complete ? "." : " in the partitions that answered."),
    session.canWrite && name && !rows.length && actions(paragraph("For a topic named ", verbatim(name), ":"), levers(unlisted)),
    pager(matching.length > PAGE_ROWS ? page[PAGE_ROWS - 1].target : null),
  ];
}

/** @param {{ stats: Answer<Api["Stats"]> }} props */
export function Targets({ stats }) {
  const name = textAt("name") ?? "";
  const controls = h(
    "form",
    { class: "inline", onSubmit: withValues((given) => go(linkTo({ view: "targets", name: given.name?.trim() }))) },
    field("Name contains", "name", { key: name, type: "search", defaultValue: name }),
    h("button", null, "Filter"),
  );
  return panel({ id: "targets", title: "Targets", controls }, stats, (value) => list(value, name));
}
