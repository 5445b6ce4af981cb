// Starts the console and keeps it fresh.
//
// Invariant: figures that could not be refreshed are dimmed, under a notice that says since when.

import { get, intake, place } from "./api.js";
import { showCluster } from "./cluster.js";
import { refreshDeadLetters } from "./dead.js";
import { byId, h, render, verbatim } from "./dom.js";
import { clock, timeOfDay } from "./format.js";
import { showHealth } from "./health.js";
import { followAddress, refreshMessage } from "./message.js";
import { offerTargets, refreshTimeline } from "./timeline.js";

const STATS_MS = 2000;
// Counting and listing cost the service more than its statistics do.
const LISTS_MS = 10_000;
const ZONE_KEY = "kdelay-zone";

let stats = null;

/** Rests between runs, so that a slow service is never asked twice at once. */
async function repeat(restMs, work) {
  await work();
  setTimeout(() => repeat(restMs, work), restMs);
}

async function chooseIntake() {
  const { intakes, version, instance, embedded } = await get("service");
  const wanted = place().get("intake") ?? intakes[0].topic;
  const chosen = intakes.find(({ topic }) => topic === wanted);
  render(byId("intake"), intakes.map(({ topic }) => h("option", topic)));
  byId("intake").value = wanted;
  if (!chosen) throw new Error(`this service has no intake named ${wanted}; choose one above`);
  Object.assign(intake, chosen);
  render(byId("about"), `kdelay ${version}, answered by `, verbatim(instance), embedded && ". The embedded broker keeps nothing after exit.");
  followAddress();
}

async function refreshStats() {
  if (!intake.topic) await chooseIntake();
  const isFirst = stats === null;
  stats = await get("stats");
  clock.skew = stats.at - Date.now();
  showHealth(stats);
  showCluster(stats);
  offerTargets(stats.targets);
  render(byId("updated"), `Updated ${timeOfDay(stats.at)}`);
  byId("live").hidden = false;
  if (!isFirst) return;
  repeat(LISTS_MS, () => document.hidden || refreshTimeline());
  repeat(STATS_MS, () => document.hidden || refreshDeadLetters(stats.counters.dead_letters));
  repeat(STATS_MS, () => document.hidden || refreshMessage());
}

function showOutage(error) {
  byId("offline").hidden = !error;
  byId("live").classList.toggle("stale", Boolean(error));
  if (!error) return;
  const headline = stats ? `No news since ${timeOfDay(stats.at)}` : "Cannot show the service";
  render(byId("offline"), h("strong", headline), " ", verbatim(error.message), ". Trying again.");
  document.title = "(no answer) kdelay";
}

// Nothing of one intake may be left on show, or be acted on, under the name of another.
addEventListener("hashchange", () => {
  const isSameIntake = (place().get("intake") ?? intake.topic) === intake.topic;
  if (isSameIntake) followAddress();
  else location.reload();
});
byId("intake").onchange = (event) => (location.hash = new URLSearchParams({ intake: event.target.value }));

clock.utc = localStorage.getItem(ZONE_KEY) === "utc";
byId("zone").value = clock.utc ? "utc" : "local";
byId("zone").onchange = (event) => {
  localStorage.setItem(ZONE_KEY, event.target.value);
  location.reload();
};

repeat(STATS_MS, () => refreshStats().then(() => showOutage(null), showOutage));
