// Reads and writes the address's fragment.
//
// Invariant: all that decides what a view shows is in the address, so it can be reloaded and shared.

import { isUsable, queryString, quoted, session } from "./api.js";

export const place = () => new URLSearchParams(location.hash.slice(1));

/** @param {string} name */
export const textAt = (name) => place().get(name) || undefined;

/** @param {string} name */
export const numberAt = (name) => (textAt(name) === undefined ? undefined : Number(textAt(name)));

/** @param {Params} params */
export const linkTo = (params) => `#${queryString({ intake: session.intake.topic, ...params })}`;

/** The present address, with some parameters changed. @param {Params} changes */
export function linkWith(changes) {
  const present = place();
  return linkTo({ ...Object.fromEntries([...present.keys()].map((name) => [name, present.getAll(name)])), ...changes });
}

/** @param {string} link */
export function go(link) {
  location.hash = link;
}

/** A search by source is quick only with the due time. @param {{ id: string | null, source: string | null, due: number | null }} message */
export const linkToMessage = ({ id, source, due }) => linkTo(isUsable(id) ? { find: quoted(id) } : { find: source, due });
