// The filters that pending messages and dead letters share: in the address, in a form, and in words.

import { h } from "preact";
import { go, linkTo, numberAt, place, textAt } from "./address.js";
import { area, checkbox, field, readHeader, readLines, readTime, timeField, withValues } from "./form.js";
import { fullInstant } from "./format.js";
import { lines, verbatim } from "./text.js";
import { actions, facts, linkButton } from "./widgets.js";

/** @type {Record<keyof Filters, string>} */
const LABELS = {
  target: "Target",
  tag: "Tags, one to a line",
  id_prefix: "Id begins with",
  key: "Key",
  header: "Headers, as NAME=VALUE",
  source: "Source",
  series: "Series only",
  from: "Due from",
  until: "Due before",
  requested_from: "Requested from",
  requested_until: "Requested before",
};
const TIMES = /** @type {const} */ (["from", "until", "requested_from", "requested_until"]);

/** @returns {Filters} */
export function filtersAt() {
  /** @param {string} name */
  const all = (name) => (place().getAll(name).some(Boolean) ? place().getAll(name).filter(Boolean) : undefined);
  return {
    target: textAt("target"),
    tag: all("tag"),
    id_prefix: textAt("id_prefix"),
    key: textAt("key"),
    header: all("header"),
    source: textAt("source"),
    series: textAt("series") === "true" || textAt("view") === "series" || undefined,
    ...Object.fromEntries(TIMES.map((name) => [name, numberAt(name)])),
  };
}

/** @param {Params} filters */
export const hasAny = (filters) => Object.values(filters).some((value) => value !== undefined);

/** @param {Filters} filters @returns {Api["Filter"]} */
export const asBody = ({ tag, header, ...rest }) => ({ ...rest, tags: tag, headers: header?.map(readHeader) });

/** @param {Filters} filters @param {[string, Content][]} [more] */
export function filterFacts(filters, more = []) {
  /** @param {Params[string]} value */
  const shown = (value) => {
    if (Array.isArray(value)) return lines(value.map((it) => verbatim(it)));
    return typeof value === "number" ? fullInstant(value) : value === true ? "yes" : value && verbatim(value);
  };
  /** @type {[string, Content][]} */
  const pairs = Object.entries(LABELS).map(([name, label]) => [label.split(",")[0], shown(/** @type {Params} */ (filters)[name])]);
  return facts([...more, ...pairs]);
}

/** @param {Filters} filters @param {Content} [first] the view's own fields, which go into the address as they are */
export function filterForm(filters, first) {
  const view = textAt("view");
  /** @param {"target" | "id_prefix" | "key" | "source"} name */
  const text = (name) => field(LABELS[name], name, { defaultValue: filters[name] });
  const onSubmit = withValues((given) => go(linkTo({
    view,
    ...given,
    tag: readLines(given.tag),
    header: readLines(given.header),
    series: given.series && true,
    ...Object.fromEntries(TIMES.map((name) => [name, readTime(given[name], filters[name])])),
  })));
  const { key, header, source, from, until, requested_from, requested_until } = filters;
  const isOpen = hasAny({ key, header, source, from, until, requested_from, requested_until, series: textAt("series") });
  // A new address makes new fields, and a refresh leaves alone what is being typed.
  const address = [...place()].filter(([name]) => !["after", "cancel"].includes(name)).join();
  return h(
    "form",
    { id: "filters", class: "card", "aria-label": "Filters", onSubmit },
    h("div", { key: address, class: "fields" }, first, text("target"), text("id_prefix"), area(LABELS.tag, "tag", filters.tag)),
    h("details", { key: `more ${address}`, open: isOpen }, h("summary", null, "More filters"), h(
      "div",
      { class: "fields" },
      TIMES.map((name) => timeField(LABELS[name], name, filters[name])),
      text("key"),
      area(LABELS.header, "header", header),
      text("source"),
      view !== "series" && checkbox(LABELS.series, "series", filters.series),
    )),
    actions(linkButton(linkTo({ view }), "Clear"), h("button", { class: "primary" }, "Filter")),
  );
}
