// Keeps one answer of the service's fresh.
//
// Invariant: a value is only ever given out under the key for which it was asked.

import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "./api.js";
import { now } from "./format.js";

const REST_MS = 2000;
const LONGEST_PAUSE_MS = 5000;
const changes = new EventTarget();

/** Has every answer on show asked for again. */
export const refreshAll = () => changes.dispatchEvent(new Event("change"));

/** @param {number} ms */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** An error that is not the service's is the console's own, and goes to the browser's log too. @param {unknown} thrown */
export function asError(thrown) {
  if (!(thrown instanceof ApiError)) reportError(thrown);
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/**
 * Asks at once, again after `restMs` or when `news` changes, and soon after a failure.
 * @template Value
 * @param {string} key stands for the question
 * @param {(signal: AbortSignal) => Promise<Value>} load
 * @param {{ restMs?: number, news?: unknown }} [options]
 * @returns {Answer<Value>}
 */
export function useAnswer(key, load, { restMs = REST_MS, news } = {}) {
  const [state, setState] = useState(/** @type {Answer<Value> & { key: string }} */ ({ key }));
  const latest = useRef({ load, restMs, wake: () => {} }).current;
  Object.assign(latest, { load, restMs });

  useEffect(() => latest.wake(), [news]);
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    changes.addEventListener("change", () => latest.wake(), { signal });
    document.addEventListener("visibilitychange", () => latest.wake(), { signal });

    /** Returns whether it is worth asking again soon. */
    async function ask() {
      try {
        const value = await latest.load(signal);
        if (!signal.aborted) setState({ key, value, at: now() });
        return false;
      } catch (thrown) {
        if (signal.aborted) return false;
        const error = asError(thrown);
        setState((old) => ({ ...(old.key === key && old), key, error }));
        return !(error instanceof ApiError && error.isFinal);
      }
    }

    (async () => {
      while (!signal.aborted) {
        const [started, woken] = [performance.now(), new Promise((resolve) => (latest.wake = () => resolve(null)))];
        const mustRetry = await ask();
        // So that a question that costs the service much is not asked without a break.
        await sleep(Math.min(LONGEST_PAUSE_MS, performance.now() - started));
        const restMs = document.hidden ? Math.max(30_000, latest.restMs) : latest.restMs;
        await Promise.race([woken, sleep(mustRetry ? REST_MS : restMs)]);
      }
    })();
    return () => stop.abort();
  }, [key]);
  return state.key === key ? state : {};
}
