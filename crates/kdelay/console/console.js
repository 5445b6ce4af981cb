// Starts the console: the token, the intake, the header and the view that the address names.
//
// Invariant: nothing of one intake is shown, or acted on, under the name of another.

import { h, render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { go, linkTo, place, textAt } from "./address.js";
import { useAnswer } from "./answer.js";
import { ApiError, get, session, setToken, token } from "./api.js";
import { Cluster } from "./cluster.js";
import { DeadLetters } from "./dead.js";
import { field, withValues } from "./form.js";
import { clock, timeOfDay, zone } from "./format.js";
import { health, troubles } from "./health.js";
import { noteInstances } from "./lost.js";
import { Message } from "./message.js";
import { Overview } from "./overview.js";
import { panel } from "./panel.js";
import { Pending } from "./pending.js";
import { Schedule } from "./schedule.js";
import { Targets } from "./targets.js";
import { verbatim } from "./text.js";
import { noteFigures } from "./tiles.js";
import { actions, button, notice, paragraph } from "./widgets.js";

const ZONE_KEY = "kdelay-zone";

/** @type {{ view?: string, name: string, component: import("preact").FunctionComponent<{ stats: Answer<Api["Stats"]> }>, writes?: boolean }[]} */
const VIEWS = [
  { name: "Overview", component: Overview },
  { view: "pending", name: "Pending", component: Pending },
  { view: "series", name: "Series", component: Pending },
  { view: "schedule", name: "Schedule", component: Schedule, writes: true },
  { view: "targets", name: "Targets", component: Targets },
  { view: "dead", name: "Dead letters", component: DeadLetters },
  { view: "cluster", name: "Cluster", component: Cluster },
];

/** @param {Answer<unknown>} answer */
const wantsToken = ({ error }) => error instanceof ApiError && error.status === 401;

const title = () => h("h1", null, "kdelay");

const tokenForm = () => h(
  "main",
  null,
  title(),
  h(
    "form",
    { id: "token", class: "card", onSubmit: withValues(({ token = "" }) => setToken(token.trim())) },
    h("h2", null, "This service needs a token"),
    paragraph("A read token shows everything, and a write token can also make changes. It is kept for this tab only."),
    field("Token", "token", { type: "password", required: true, autofocus: true, pattern: "\\s*[!-~]+\\s*", title: "ASCII, with no spaces" }),
    token() !== null && notice("bad", "The service refused that token."),
    actions(h("button", { class: "primary" }, "Open the console")),
  ),
);

/** @param {Api["Service"]} service */
const intakeChoice = ({ intakes }) => h("label", null, "Intake ", h(
  "select",
  { id: "intake", value: session.intake.topic, onChange: (/** @type {Event} */ event) => go(linkTo({ intake: valueOf(event) })) },
  intakes.map(({ topic }) => h("option", null, topic)),
));

/** @param {Event} event */
const valueOf = (event) => /** @type {HTMLSelectElement} */ (event.currentTarget).value;

/** @param {Event} event */
function chooseZone(event) {
  localStorage.setItem(ZONE_KEY, valueOf(event));
  location.reload();
}

/** @param {Api["Service"]} service @param {string | undefined} current the name of the view */
const header = (service, current) => h(
  "header",
  null,
  title(),
  h(
    "form",
    { id: "search", role: "search", onSubmit: withValues(({ find }) => go(linkTo({ find: find?.trim() }))) },
    h("input", { name: "find", type: "search", placeholder: "Find an id or a source (press /)", "aria-label": "Id or source", autocomplete: "off", autocapitalize: "off", spellcheck: false }),
  ),
  intakeChoice(service),
  h(
    "select",
    { id: "zone", "aria-label": "Time zone", value: clock.utc ? "utc" : "local", onChange: chooseZone },
    h("option", { value: "local" }, "Local time"),
    h("option", { value: "utc" }, "UTC"),
  ),
  token() !== null && button("Forget token", () => setToken(null)),
  h("nav", { "aria-label": "Views" }, VIEWS.filter(({ writes }) => session.canWrite || !writes).map(({ view, name }) =>
    h("a", { href: linkTo({ view }), "aria-current": name === current ? "page" : undefined }, name))),
);

/** @param {AbortSignal} signal */
async function loadStats(signal) {
  const stats = await get("/stats", {}, signal);
  noteClock(stats.at);
  noteFigures(stats);
  noteInstances(stats);
  return stats;
}

/** A slow answer makes the service's clock seem behind, so small differences are left alone. @param {number} at */
function noteClock(at) {
  const skew = at - Date.now();
  if (Math.abs(skew - clock.skew) > 500) clock.skew = skew;
}

/** @param {{ service: Api["Service"] }} props */
function Console({ service }) {
  const stats = useAnswer("stats", loadStats);
  const chosen = VIEWS.find(({ view, writes }) => view === textAt("view") && (session.canWrite || !writes)) ?? VIEWS[0];
  const { name, component } = textAt("find") ? { name: "Message", component: Message } : chosen;
  const mark = stats.error ? "no answer" : stats.value && troubles(stats.value);
  useEffect(() => void (document.title = `${mark ? `(${mark}) ` : ""}${name} · ${session.intake.topic} · kdelay`), [mark, name]);
  if (wantsToken(stats)) return tokenForm();
  const { version, instance, embedded, caller } = service;
  return [
    header(service, name),
    h(
      "main",
      { tabindex: -1 },
      panel({ id: "findings", title: "Health", isBare: true }, stats, (value) => health(value, name === "Overview", !stats.error)),
      h(component, { key: name + textAt("find"), stats }),
    ),
    h(
      "footer",
      null,
      stats.at && `Updated ${timeOfDay(stats.at)}. `,
      `Times are in ${zone()}. kdelay ${version}, answered by `,
      verbatim(instance),
      caller.name && [", for the ", caller.role, " token ", verbatim(caller.name)],
      embedded ? ". The embedded broker keeps nothing after exit." : ".",
    ),
  ];
}

/** @param {AbortSignal} signal */
async function loadService(signal) {
  const service = await get("/service", undefined, signal);
  const wanted = textAt("intake") ?? (session.intake.topic || service.intakes[0].topic);
  session.intake = service.intakes.find(({ topic }) => topic === wanted) ?? session.intake;
  session.canWrite = service.caller.role === "write";
  session.isEmbedded = service.embedded;
  return service;
}

function App() {
  const [, setHash] = useState(location.hash);
  useEffect(() => addEventListener("hashchange", ({ oldURL }) => {
    if ((textAt("intake") ?? session.intake.topic) !== session.intake.topic) return location.reload();
    setHash(location.hash);
    const before = new URLSearchParams(new URL(oldURL).hash.slice(1));
    if (["view", "find", "after"].every((name) => before.get(name) === place().get(name))) return;
    document.querySelector("dialog")?.close();
    document.querySelector("main")?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }), []);
  const service = useAnswer("service", loadService, { restMs: 60_000 });
  if (wantsToken(service)) return tokenForm();
  if (service.value && session.intake.topic) return h(Console, { service: service.value });
  return h("main", null, title(), panel({ id: "service", title: "Service" }, service, (value) =>
    [notice("warn", "This service has no intake named ", verbatim(textAt("intake") ?? ""), "."), intakeChoice(value)]));
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea, select, dialog *")) return;
  event.preventDefault();
  document.querySelector("header")?.querySelector("input")?.select();
});

clock.utc = localStorage.getItem(ZONE_KEY) === "utc";
render(h(App, null), document.body.appendChild(document.createElement("div")));
