// Remembers instances that have gone.
//
// The service knows only the group's members, and a dead instance soon is none.

import { session } from "./api.js";

const MOST_KEPT = 64;

/** @typedef {{ instance: string, url: string, seen: number }} Sighting */

const key = () => `kdelay-instances ${session.intake.topic}`;
/** @returns {Sighting[]} */
const sightings = () => JSON.parse(sessionStorage.getItem(key()) ?? "[]");
/** @param {Sighting[]} all */
const keep = (all) => sessionStorage.setItem(key(), JSON.stringify(all.slice(0, MOST_KEPT)));

/** An instance that comes back under a new name has its old address. @param {Api["Stats"]} stats */
export const lostInstances = ({ instances }) =>
  sightings().filter((old) => !instances.some(({ instance, url }) => instance === old.instance || url === old.url));

/** @param {Api["Stats"]} stats */
export function noteInstances(stats) {
  /** @param {Api["Instance"]} it */
  const seen = (it) => (it.state === "unreachable" && sightings().find((old) => old.instance === it.instance)?.seen) || stats.at;
  keep([...stats.instances.map((it) => ({ instance: it.instance, url: it.url, seen: seen(it) })), ...lostInstances(stats)]);
}

/** @param {string} instance */
export const forgetInstance = (instance) => keep(sightings().filter((it) => it.instance !== instance));
