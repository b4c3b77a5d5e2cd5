// Elements. Text is only ever added as text, never as markup.

export const $ = (selector) => document.querySelector(selector);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Shows a message in an element, or hides the element if there is none. */
export function say(node, message) {
  node.textContent = message ?? "";
  node.hidden = !message;
}

/** Scrolls a list to its current item. `scrollIntoView` would scroll a phone's whole page too. */
export function reveal(list) {
  const item = list.querySelector("[aria-current=true]");
  if (!item) return;
  const least = item.offsetTop + item.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, least), item.offsetTop);
}

export const statusClass = (status) => (status === "ok" ? "" : "bad");

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
