// Lists targets, instances and partitions, and pauses and resumes targets.
//
// Invariant: where a list is cut short, what is in trouble is kept.

import { post } from "./api.js";
import { ask, badge, byId, empty, h, render, table, toast, verbatim } from "./dom.js";
import { compact, count, duration, plural } from "./format.js";
import { targetState } from "./health.js";

const MOST_TARGETS = 50;
const TONE_OF = {
  ready: "good",
  running: "good",
  "not-ready": "warn",
  restoring: "warn",
  "intake-paused": "warn",
};

let targets = [];

async function toggle({ target, paused }) {
  const [verb, consequence] = paused
    ? ["Resume", "What fell due meanwhile is delivered at once, within its rate limit if it has one."]
    : ["Pause", "Every instance holds its messages back until it is resumed. Other targets go on."];
  if (!(await ask([`${verb} `, verbatim(target), "?"], consequence, verb))) return;
  try {
    await post(verb.toLowerCase(), { target });
    toast("good", `${verb}d `, verbatim(target), ". Instances follow within about a second.");
  } catch (error) {
    toast("bad", verbatim(error.message));
  }
}

function showTargets() {
  const filter = byId("target-filter").value.trim().toLowerCase();
  const matching = targets.filter(({ target }) => target.toLowerCase().includes(filter));
  const rank = (target) => ["bad", "held", "good"].indexOf(targetState(target)[0]);
  const kept = new Set(matching.toSorted((a, b) => rank(a) - rank(b)).slice(0, MOST_TARGETS));
  const rows = matching.filter((target) => kept.has(target)).map((target) => [
    h("span.name", { title: target.target }, verbatim(target.target)),
    badge(...targetState(target)),
    count(target.pending),
    target.overdue_ms ? duration(target.overdue_ms) : "–",
    target.rate_limit ? `${compact(target.rate_limit)}/s` : "–",
    h("button", { onclick: () => toggle(target) }, target.paused ? "Resume" : "Pause"),
  ]);
  render(
    byId("targets"),
    rows.length
      ? table(["Target", "State", "#Pending", "#Overdue", "#Limit", "#"], rows)
      : empty(filter ? "No target matches." : "No target has pending messages."),
    matching.length > kept.size && empty(`${count(matching.length - kept.size)} more; use the filter.`),
  );
}

function chip({ partition, state, detail, pending, lag }) {
  const isCounted = state === "running" || state === "intake-paused";
  const title = [`Partition ${partition}: ${state}`, detail, isCounted && `${count(pending)} pending, ${count(lag)} unread`];
  const label = { running: compact(pending), unknown: "no answer" }[state] ?? state;
  return h(`span.chip.${TONE_OF[state] ?? "bad"}`, { title: title.filter(Boolean).join("\n") }, h("b", partition), label);
}

function showInstances({ instances, partitions }) {
  const owned = (name) => partitions.filter((partition) => partition.instance === name);
  const names = new Set(instances.map(({ instance }) => instance));
  const unowned = partitions.filter((partition) => !names.has(partition.instance));
  render(
    byId("instances"),
    instances.map(({ instance, url, state }) => h(
      "div.instance",
      h("p", h("span.name", verbatim(instance)), badge(TONE_OF[state] ?? "bad", state), h("span.muted", verbatim(url))),
      h("div.chips", owned(instance).length ? owned(instance).map(chip) : h("span.muted", "No partitions")),
    )),
    unowned.length > 0 && h(
      "div.instance",
      h("p", `${plural(unowned.length, "partition")} without an owner`),
      h("div.chips", unowned.map(chip)),
    ),
  );
}

export function showCluster(stats) {
  targets = stats.targets;
  showTargets();
  showInstances(stats);
}

byId("target-filter").oninput = showTargets;
