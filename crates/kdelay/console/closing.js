// Resends or discards dead letters, after a dry run.
//
// Invariant: only letters that the dry run accepted are acted on, so one that arrives meanwhile is left alone.

import { h } from "preact";
import { act } from "./action.js";
import { get, post } from "./api.js";
import { filterFacts, hasAny } from "./filters.js";
import { checkbox } from "./form.js";
import { count, plural, sum } from "./format.js";
import { verbatim } from "./text.js";
import { notice, paragraph } from "./widgets.js";

const BATCH = 1000;
const MOST_LETTERS = 200_000;
const MOST_REASONS = 5;

/** @typedef {"resend" | "discard"} Kind */
/** @typedef {{ partition: number, offset: number }} Place */
/** @typedef {{ again: boolean, even_if_cancelled: boolean, dry_run: boolean }} Flags */

/** @param {Kind} kind @param {Place[]} places @param {Flags} flags @param {Work} work */
async function inBatches(kind, places, flags, { signal, report }) {
  /** @type {{ accepted: Place[], refusals: Map<string, number> }} */
  const tally = { accepted: [], refusals: new Map() };
  for (let start = 0; start < places.length && !signal.aborted; start += BATCH) {
    const progress = `${count(start)} of ${count(places.length)}`;
    report(flags.dry_run ? `Checked ${progress}` : `Done ${progress}`, start / places.length);
    const dead_letters = places.slice(start, start + BATCH).map(({ partition, offset }) => ({ partition, offset }));
    const { results } = await (kind === "resend"
      ? post("/dead-letters/resend", { dead_letters, ...flags })
      : post("/dead-letters/discard", { dead_letters, dry_run: flags.dry_run }));
    for (const { partition, offset, outcome, detail } of results) {
      if (outcome !== "refused") tally.accepted.push({ partition, offset });
      else tally.refusals.set(detail ?? "", (tally.refusals.get(detail ?? "") ?? 0) + 1);
    }
  }
  return tally;
}

/** @param {Map<string, number>} refusals */
const refused = (refusals) => refusals.size > 0 && [
  ` ${count(sum([...refusals.values()]))} refused:`,
  [...refusals].sort((a, b) => b[1] - a[1]).slice(0, MOST_REASONS).map(([why, number]) => [h("br", null), `${count(number)} × `, verbatim(why)]),
  refusals.size > MOST_REASONS && [h("br", null), `and ${plural(refusals.size - MOST_REASONS, "other reason")}`],
];

/** @param {Kind} kind @param {Content} scope which letters these are @param {(work: Work) => Promise<{ places: Place[], hasMore: boolean }>} find */
function close(kind, scope, find) {
  const [verb, done] = kind === "resend" ? ["Resend", "Resent"] : ["Discard", "Discarded"];
  const consequence = kind === "resend"
    ? "Each goes to its target once, with its id and source, and replaces no pending message."
    : "They stay in their topic, and no longer count as open.";
  /** @type {Awaited<ReturnType<typeof find>> | undefined} */
  let found;
  act({
    title: `${verb} dead letters`,
    fields: kind === "resend" && [
      checkbox("Also those whose ids have been cancelled since", "even_if_cancelled"),
      checkbox("Also those that were resent or discarded before", "again"),
    ],
    async plan(given, work) {
      found ??= await find(work);
      const flags = { again: Boolean(given.again), even_if_cancelled: Boolean(given.even_if_cancelled) };
      const { accepted, refusals } = await inBatches(kind, found.places, { ...flags, dry_run: true }, work);
      const amount = plural(accepted.length, "dead letter");
      const text = [
        scope,
        paragraph(accepted.length ? `This will ${kind} ${amount}. ${consequence}` : `There is nothing to ${kind}.`),
        refusals.size > 0 && notice("warn", refused(refusals)),
        found.hasMore && notice("warn", `These are the newest ${count(found.places.length)} that match. Do this again for the rest.`),
      ];
      if (!accepted.length) return { text };
      return {
        text,
        verb: `${verb} ${amount}`,
        async run(work) {
          const tally = await inBatches(kind, accepted, { ...flags, dry_run: false }, work);
          return { tone: tally.refusals.size ? "warn" : "good", text: [`${done} ${plural(tally.accepted.length, "dead letter")}.`, refused(tally.refusals)] };
        },
      };
    },
  });
}

/** @param {Kind} kind @param {Place[]} places */
export const closeLetters = (kind, places) => close(kind, null, async () => ({ places, hasMore: false }));

/** @param {NonNullable<QueryOf<"/dead-letters">>} query */
function scopeOf({ id, reason, all_states, ...filters }) {
  if (!hasAny({ id, reason, ...filters })) return notice("warn", `There is no filter, so this is for every ${all_states ? "" : "open "}dead letter.`);
  return filterFacts(filters, [["Reason", reason], ["Id", id && verbatim(id)]]);
}

/** @param {Kind} kind @param {NonNullable<QueryOf<"/dead-letters">>} query */
export const closeMatching = (kind, query) => close(kind, scopeOf(query), async ({ signal, report }) => {
  /** @type {Place[]} */
  const places = [];
  /** @type {string | undefined} */
  let after;
  do {
    report(`Found ${count(places.length)} so far`);
    const page = await get("/dead-letters", { ...query, after, limit: BATCH, preview_bytes: 0 }, signal);
    places.push(...page.dead_letters.map(({ partition, offset }) => ({ partition, offset })));
    after = page.next ?? undefined;
  } while (after && places.length < MOST_LETTERS);
  // Oldest first, as they were due.
  return { places: places.reverse(), hasMore: after !== undefined };
});
