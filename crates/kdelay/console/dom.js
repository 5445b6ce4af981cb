// Builds and updates the page.
//
// Invariant: a string only ever becomes a text node or an attribute's value, never markup.

const SVG_TAGS = new Set(["svg", "polygon", "polyline"]);
// Controls and invisible marks, which could reorder a line or make two ids look alike.
const UNSEEN = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;
const TOAST_MS = 8000;

export const byId = (id) => document.getElementById(id);

const present = (children) =>
  children.flat(Infinity).filter((child) => child !== false && child != null);

/** An element from "tag.class", optional attributes, and children. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const { onclick, fill, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (onclick) element.onclick = onclick;
  // The content security policy forbids style attributes, but not this.
  if (fill !== undefined) element.style.setProperty("--fill", fill);
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Gives `parent` these children in place, so that a refresh keeps focus and selected text. */
export function render(parent, ...children) {
  const wanted = [...h("div", children).childNodes];
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (node instanceof Element) update(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  render(old, [...fresh.childNodes]);
}

/** Someone else's text, with what cannot be seen spelled out. `keep` exempts characters. */
export function verbatim(text, keep = "") {
  const parts = text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0 || keep.includes(part)) return part;
    return h("mark", `\\u{${part.codePointAt(0).toString(16)}}`);
  });
  return h("bdi", parts);
}

/** A key or a value. Null, empty and binary are three different things. */
export function bytes(text, base64, keep) {
  if (base64 !== undefined) return [h("span.muted", "base64 "), base64];
  return text ? verbatim(text, keep) : h("span.muted", text === null ? "null" : "empty");
}

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);
export const empty = (...text) => h("p.empty", text);
export const failure = (error) => notice("bad", verbatim(error.message));

/** A heading that starts with # is that of a column of numbers. */
export function table(headings, rows) {
  const kind = (column) => (headings[column].startsWith("#") ? ".number" : "");
  const head = headings.map((text, column) => h(`th${kind(column)}`, text.replace("#", "")));
  const body = rows.map((row) => h("tr", row.map((cell, column) => h(`td${kind(column)}`, cell))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Names and values; a pair without a value is left out. */
export function facts(...pairs) {
  return h("dl", pairs.map(([name, value]) => (value ? [h("dt", name), h("dd", value)] : null)));
}

/** Resolves to whether the user agreed. */
export function ask(title, text, verb) {
  const dialog = byId("confirm");
  render(byId("confirm-title"), title);
  render(byId("confirm-text"), text);
  render(byId("confirm-yes"), verb);
  byId("confirm-yes").onclick = () => dialog.close("yes");
  byId("confirm-no").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

let toastTimer;

export function toast(tone, ...text) {
  const element = byId("toast");
  render(element, text);
  Object.assign(element, { className: `notice ${tone}`, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), TOAST_MS);
}
