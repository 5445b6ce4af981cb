// The dialog through which every change is made.
//
// Invariant: a plan runs at most once, and only after its words were shown for the form as it stands.

import { h, render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { asError, refreshAll, sleep } from "./answer.js";
import { ApiError } from "./api.js";
import { values } from "./form.js";
import { sentence } from "./panel.js";
import { actions, notice, progress } from "./widgets.js";

const TYPING_MS = 200;

/** @typedef {{ title: Content, fields?: Content, plan: (given: Partial<Record<string, string>>, work: Work) => Plan | Promise<Plan> }} Action */
/** @typedef {{ busy?: [string, number?], plan?: Plan, outcome?: Outcome, hasRun?: boolean }} Stage */

/** @param {Action & { close: () => void }} props */
function Steps({ title, fields, plan, close }) {
  const [stage, setStage] = useState(/** @type {Stage} */ ({ busy: ["Checking…"] }));
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  // Not state, which changes only at the next drawing: too late for a double click.
  const live = useRef({ stop: new AbortController(), ready: /** @type {Plan | undefined} */ (undefined) }).current;

  /** @param {boolean} hasRun @param {(work: Work) => Promise<Stage>} step */
  async function take(hasRun, step) {
    live.stop.abort();
    [live.stop, live.ready] = [new AbortController(), undefined];
    const { signal } = live.stop;
    /** @type {Work["report"]} */
    const report = (...busy) => void (signal.aborted || setStage({ hasRun, busy }));
    report(hasRun ? "Waiting for Kafka…" : "Checking…");
    /** @type {Stage} */
    const next = await step({ signal, report }).catch((thrown) => {
      if (signal.aborted && !hasRun) return {};
      // After a refusal, the form can be corrected.
      const isInDoubt = hasRun && !(thrown instanceof ApiError && thrown.isFinal);
      const text = [sentence(asError(thrown)), isInDoubt && " The change may or may not have been made."];
      return { hasRun: isInDoubt, outcome: { tone: "bad", text } };
    });
    if (hasRun) refreshAll();
    else if (signal.aborted) return;
    live.ready = next.plan;
    setStage({ hasRun, ...next });
  }

  /** @param {number} delayMs */
  const prepare = (delayMs) => take(false, async (work) => {
    await sleep(delayMs);
    work.signal.throwIfAborted();
    return { plan: await plan(form.current ? values(form.current) : {}, work) };
  });

  /** @param {Event} event */
  function run(event) {
    event.preventDefault();
    const run = live.ready?.run;
    if (run) take(true, async (work) => ({ outcome: await run(work) }));
  }

  useEffect(() => {
    prepare(0);
    return () => live.stop.abort();
  }, []);
  const back = useRef(/** @type {HTMLButtonElement | null} */ (null));
  useEffect(() => void (stage.hasRun && back.current?.focus()), [stage.hasRun]);

  // Its outcome would be lost, so the dialog stays while a change is under way.
  const isRunning = Boolean(stage.hasRun && stage.busy);
  useEffect(() => form.current?.closest("dialog")?.setAttribute("closedby", isRunning ? "none" : "closerequest"), [isRunning]);
  const leave = isRunning ? () => live.stop.abort() : close;

  return h(
    "form",
    { ref: form, onInput: () => prepare(TYPING_MS), onSubmit: run },
    h("h2", { id: "action-title" }, title),
    fields && h("fieldset", { disabled: stage.hasRun }, fields),
    h(
      "div",
      { id: "action-text", role: "status" },
      stage.busy && progress(...stage.busy),
      stage.plan?.text,
      stage.outcome && notice(stage.outcome.tone, stage.outcome.text),
    ),
    actions(
      h("button", { id: "action-close", type: "button", ref: back, onClick: leave }, isRunning ? "Stop after this step" : stage.hasRun ? "Close" : "Back"),
      stage.plan?.run && h("button", { id: "action-run", class: "primary" }, stage.plan.verb),
    ),
  );
}

/** It is drawn apart from the page, so no refresh changes what it acts on. @param {Action} action */
export function act(action) {
  if (document.querySelector("dialog")) return;
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-labelledby", "action-title");
  dialog.onclose = () => {
    render(null, dialog);
    dialog.remove();
  };
  render(h(Steps, { ...action, close: () => dialog.close() }), dialog);
  dialog.showModal();
}
