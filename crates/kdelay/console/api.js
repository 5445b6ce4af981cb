// Calls the API, asking for the token when the service wants one.
//
// Invariant: the token leaves the tab only in the Authorization header of a call to this service.

import { byId } from "./dom.js";

const TOKEN_KEY = "kdelay-token";
const TIMEOUT_MS = { GET: 10_000, POST: 40_000 };

/** The address's fragment holds the intake and the search, so that a view can be shared. */
export const place = () => new URLSearchParams(location.hash.slice(1));

/** What the service says of the chosen intake. */
export const intake = {};

export const linkTo = (search) => `#${new URLSearchParams({ intake: intake.topic, ...search })}`;
export const get = (route, query = {}) => call("GET", route, query);
export const post = (route, body) => call("POST", route, {}, JSON.stringify(body));

async function call(method, route, query, body) {
  const given = Object.entries({ intake: intake.topic, ...query });
  const parameters = new URLSearchParams(given.filter(([, value]) => value != null && value !== ""));
  const token = sessionStorage.getItem(TOKEN_KEY);
  byId("forget-token").hidden = !token;
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;

  const signal = AbortSignal.timeout(TIMEOUT_MS[method]);
  const response = await fetch(`api/v1/${route}?${parameters}`, { method, headers, body, signal })
    .catch(() => {
      const doubt = method === "POST" ? ", so the change may or may not have been made" : "";
      throw new Error(`${location.host} did not answer${doubt}`);
    });
  if (response.status === 401) {
    if (token === sessionStorage.getItem(TOKEN_KEY)) await askForToken(token !== null);
    return call(method, route, query, body);
  }
  if (response.ok) return response.json();
  // A proxy's error page is not JSON.
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `${location.host} answered with status ${response.status}`);
}

let asking = null;

function askForToken(wasRefused) {
  asking ??= new Promise((resolve) => {
    sessionStorage.removeItem(TOKEN_KEY);
    byId("token-problem").textContent = wasRefused ? "The service refused that token." : "";
    byId("token-form").onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(TOKEN_KEY, byId("token-text").value.trim());
      event.target.reset();
      asking = null;
      byId("token").close();
      resolve();
    };
    byId("token").onclose = () => asking && byId("token").showModal();
    byId("token").showModal();
  });
  return asking;
}

byId("forget-token").onclick = () => {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload();
};
