// Puts numbers and times into words.
//
// Invariant: "now" is the service's clock, not the browser's.

const MINUTE = 60_000;
const UNITS = [["d", 1440 * MINUTE], ["h", 60 * MINUTE], ["min", MINUTE], ["s", 1000]];

export const clock = { skew: 0, utc: false };
export const now = () => Math.round(Date.now() + clock.skew);
export const zoneOffset = (at) => (clock.utc ? 0 : -new Date(at).getTimezoneOffset() * MINUTE);

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const compact = (number) =>
  number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

/** The two largest units. */
export function duration(ms) {
  const index = UNITS.findIndex(([, length]) => ms >= length);
  if (index < 0) return `${Number(ms.toPrecision(3))} ms`;
  const [[name, length], smaller] = UNITS.slice(index);
  if (!smaller) return `${Number((ms / length).toFixed(ms < 10_000 ? 1 : 0))} s`;
  const rest = Math.floor((ms % length) / smaller[1]);
  return `${count(Math.floor(ms / length))} ${name}${rest ? ` ${rest} ${smaller[0]}` : ""}`;
}

export function relative(at) {
  const ahead = at - now();
  return ahead >= 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** As 2027-01-05 09:00:00.000, which callers cut to length. */
export function preciseInstant(at) {
  const date = new Date(at + zoneOffset(at));
  // A record's timestamp is its producer's to choose, and may be beyond any calendar.
  return date.toJSON()?.replace("T", " ").slice(0, -1) ?? `${at}.000`;
}

export const instant = (at) => preciseInstant(at).slice(0, -4);
export const timeOfDay = (at) => instant(at).slice(-8);

export function partitions(numbers) {
  const more = numbers.length > 12 ? ` and ${numbers.length - 12} more` : "";
  return `partition${numbers.length === 1 ? "" : "s"} ${numbers.slice(0, 12).join(", ")}${more}`;
}
