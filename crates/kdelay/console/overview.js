// The first view: the figures, what falls due, and what is next.

import { h } from "preact";
import { go, linkTo, linkWith, textAt } from "./address.js";
import { useAnswer } from "./answer.js";
import { get, listMessages } from "./api.js";
import { choice, withValues } from "./form.js";
import { now, plural } from "./format.js";
import { panel } from "./panel.js";
import { LISTED_BYTES, messageTable, pendingNews } from "./pending.js";
import { tiles } from "./tiles.js";
import { chart, countDue, RANGES } from "./timeline.js";
import { link, linkButton, notice } from "./widgets.js";

const ROWS = 5;

/** Its panel shows no title. @param {Error} error */
const about = (error) => new Error(`Dead letters cannot be counted: ${error.message}`);

/** @param {Api["DeadCounts"]} counts */
const openLetters = ({ open, complete }) => open > 0 &&
  notice("warn", h("strong", null, link(linkTo({ view: "dead" }), complete ? "" : "At least ", plural(open, "dead letter"))), " Not delivered, and neither resent nor discarded.");

/** @param {{ stats: Answer<Api["Stats"]> }} props */
export function Overview({ stats }) {
  const [range, target] = [RANGES.find(({ name }) => name === textAt("range")) ?? RANGES[2], textAt("target")];
  const [key, options] = [`${range.name} ${target}`, pendingNews(stats)];
  const due = useAnswer(key, (signal) => countDue(range, target, signal), options);
  const next = useAnswer(key, (signal) => listMessages({ target, until: now() + range.ms, limit: ROWS, preview_bytes: LISTED_BYTES }, signal), options);
  const dead = useAnswer("dead", (signal) => get("/dead-letters/counts", {}, signal), options);

  const names = [...new Set([...(stats.value?.targets.map((it) => it.target) ?? []), ...(target ? [target] : [])])].sort();
  const targets = { "": "All", ...Object.fromEntries(names.map((name) => [name, name])) };
  const controls = [
    h("form", { key: target, class: "inline", onChange: withValues((given) => go(linkWith({ target: given.target }))) }, choice("Target", "target", targets, target)),
    h("div", { id: "ranges", class: "segments", role: "group", "aria-label": "Range" }, RANGES.map(({ name }) =>
      h("a", { href: linkWith({ range: name }), "aria-current": name === range.name ? "true" : undefined }, name))),
  ];
  return [
    panel({ id: "open-letters", title: "Dead letters", isBare: true }, dead.error ? { ...dead, error: about(dead.error) } : dead, openLetters),
    panel({ id: "tiles", title: "Figures", isBare: true }, stats, tiles),
    panel({ id: "chart", title: "Falling due", controls }, due, (value) => chart(value, range, target)),
    panel(
      { id: "upcoming", title: `Next to be delivered, within ${range.name}`, controls: linkButton(linkTo({ view: "pending", target }), "All pending") },
      next,
      (page) => messageTable(page, `Nothing falls due within ${range.name}.`),
    ),
  ];
}
