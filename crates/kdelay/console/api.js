// Calls the API.
//
// Invariant: the token leaves the tab only in the Authorization header of a call to this service.

const TOKEN_KEY = "kdelay-token";
const TIMEOUT_MS = { GET: 15_000, POST: 60_000 };

/** What the service says of itself and of the chosen intake. It is set before any view is shown. */
export const session = {
  /** @type {Api["Service"]["intakes"][number]} */
  intake: { topic: "", default_target: null, events: "named" },
  canWrite: false,
  isEmbedded: false,
};

export const token = () => sessionStorage.getItem(TOKEN_KEY);

/** @param {string | null} text */
export function setToken(text) {
  if (text === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, text);
  location.reload();
}

export class ApiError extends Error {
  /** @param {string} message @param {number} [status] */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
    /** Asking again would not help. */
    this.isFinal = status >= 400 && status < 500;
  }
}

/** Leaves out what is absent or empty. @param {Params} params */
export function queryString(params) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value ?? ""].flat().map((it) => [name, String(it)]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== "")).toString();
}

/**
 * @template {GetRoute} Route
 * @param {Route} route @param {QueryOf<Route>} query @param {AbortSignal} [signal]
 * @returns {Promise<Got<Route>>}
 */
export const get = (route, query, signal) => call("GET", route, { ...query }, { signal });

/**
 * @template {PostRoute} Route
 * @param {Route} route @param {BodyOf<Route>} body
 * @returns {Promise<Posted<Route>>}
 */
export const post = (route, body) => call("POST", route, {}, { body: JSON.stringify(body) });

/** @param {"GET" | "POST"} method @param {string} route @param {Params} query @param {RequestInit} options */
async function call(method, route, query, { body, signal }) {
  signal?.throwIfAborted();
  const headers = { "Content-Type": "application/json", ...(token() && { Authorization: `Bearer ${token()}` }) };
  const url = `api/v1${route}?${queryString({ intake: session.intake.topic, ...query })}`;
  const timeout = AbortSignal.timeout(TIMEOUT_MS[method]);
  const silence = () => {
    throw new ApiError(`${location.host} did not answer`);
  };
  const response = await fetch(url, { method, headers, body, signal: AbortSignal.any([timeout, signal ?? timeout]) }).catch(silence);
  if (response.ok) return response.json().catch(silence);
  // A proxy's error page is not JSON.
  const answer = await response.json().catch(() => ({}));
  throw new ApiError(answer.error ?? `${location.host} answered with status ${response.status}`, response.status);
}

/** The service takes one pair of quotes off an id, so an id that has its own needs another. @param {string} id */
export const quoted = (id) => (/^".*"$/s.test(id) ? `"${id}"` : id);

/** An id that is not UTF-8 comes with U+FFFD in it, and cannot be given back. @param {string | null} id @returns {id is string} */
export const isUsable = (id) => id !== null && !id.includes("\ufffd");

/** Partitions that any of these answers lacks. @param {Coverage[]} answers @returns {Coverage} */
export function coverage(answers) {
  const missing = new Set(answers.flatMap((answer) => answer.missing_partitions));
  return { complete: answers.every((answer) => answer.complete), missing_partitions: [...missing].sort((a, b) => a - b) };
}

/**
 * A full page of pending messages. One call may end early, when its search has taken long.
 * @param {NonNullable<QueryOf<"/messages">> & { limit: number }} query @param {AbortSignal} [signal]
 * @returns {Promise<Api["MessagePage"]>}
 */
export async function listMessages(query, signal) {
  let page = await get("/messages", query, signal);
  while (page.next !== null && page.messages.length < query.limit) {
    const more = await get("/messages", { ...query, limit: query.limit - page.messages.length, after: page.next }, signal);
    page = { messages: [...page.messages, ...more.messages], next: more.next, ...coverage([page, more]) };
  }
  return page;
}
