// Puts numbers and times into words.
//
// Invariant: "now" is the service's clock, not the browser's.

export const MINUTE = 60_000;
export const DAY = 1440 * MINUTE;
/** @type {[string, number][]} */
const UNITS = [["d", DAY], ["h", 60 * MINUTE], ["min", MINUTE], ["s", 1000]];

export const clock = { skew: 0, utc: false };
export const now = () => Math.round(Date.now() + clock.skew);
export const zone = () => (clock.utc ? "UTC" : Intl.DateTimeFormat().resolvedOptions().timeZone);
/** @param {number} at */
export const zoneOffset = (at) => (clock.utc ? 0 : -new Date(at).getTimezoneOffset() * MINUTE);

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** @param {number} number */
export const count = (number) => number.toLocaleString("en");
/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {number} number */
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

/** The two largest units. @param {number} ms */
export function duration(ms) {
  const index = UNITS.findIndex(([, length]) => ms >= length);
  if (index < 0) return `${Number(ms.toPrecision(3))} ms`;
  const [[name, length], smaller] = UNITS.slice(index);
  if (!smaller) return `${Number((ms / length).toFixed(ms < 10_000 ? 1 : 0))} s`;
  const rest = Math.floor((ms % length) / smaller[1]);
  return `${count(Math.floor(ms / length))} ${name}${rest ? ` ${rest} ${smaller[0]}` : ""}`;
}

/** @param {number} at */
export function relative(at) {
  const ahead = at - now();
  return ahead >= 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** As 2027-01-05 09:00:00.000, which callers cut to length. @param {number} at */
function wallTime(at) {
  const date = new Date(at + zoneOffset(at));
  // A record's timestamp is its producer's to choose, and may be beyond any calendar.
  return date.toJSON()?.replace("T", " ").slice(0, -1) ?? `${at}.000`;
}

/** @param {number} at */
export const instant = (at) => wallTime(at).slice(0, -4);
/** @param {number} at */
export const timeOfDay = (at) => instant(at).slice(-8);

/** With its milliseconds and its zone. @param {number} at */
export function fullInstant(at) {
  const offset = zoneOffset(at) || 0;
  const hours = new Date(Math.abs(offset)).toJSON().slice(11, 16);
  return `${wallTime(at)} UTC${offset ? `${offset < 0 ? "−" : "+"}${hours}` : ""}`;
}

/** The instant of a time without an offset, in the chosen zone. @param {string} text */
export const parseWallTime = (text) => Date.parse(clock.utc ? `${text}Z` : text);

/** @param {number[]} numbers */
export function partitions(numbers) {
  const more = numbers.length > 12 ? ` and ${numbers.length - 12} more` : "";
  return `partition${numbers.length === 1 ? "" : "s"} ${numbers.slice(0, 12).join(", ")}${more}`;
}
