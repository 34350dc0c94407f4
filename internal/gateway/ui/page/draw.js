// What every part of the page draws with. Whatever the server says is put in the
// page with textContent, never as markup.

export const byId = (id) => document.getElementById(id);

// Unchanged text is left alone, so that it can be selected and copied.
export function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

// fill sets the text of the descendant with each class.
export function fill(parent, texts) {
  for (const [name, text] of Object.entries(texts)) setText(parent.querySelector(`.${name}`), text);
}

// A button that is `disabled` loses the focus, so these only say that they are, and their handlers check.
export const enable = (button, enabled) => button.setAttribute("aria-disabled", !enabled);
export const isEnabled = (button) => button.getAttribute("aria-disabled") !== "true";

// drawList keeps one child of parent for each item, by the item's key. So focus, a
// click or a choice stays with its item when others come and go.
export function drawList(parent, template, items, keyOf, draw) {
  const keys = new Set(items.map(keyOf));
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (keys.has(child.dataset.key) && !kept.has(child.dataset.key)) kept.set(child.dataset.key, child);
    else child.remove();
  }
  items.forEach((item, i) => {
    const key = keyOf(item, i);
    const child = kept.get(key) ?? byId(template).content.firstElementChild.cloneNode(true);
    kept.delete(key);
    child.dataset.key = key;
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
    draw(child, item);
  });
}

const HUES = [255, 55, 160, 310, 205, 110, 355, 285];
const hues = new Map();

// paint gives an element an app's hue, which stays the app's while the page is open.
export function paint(element, app) {
  if (!hues.has(app)) hues.set(app, HUES[hues.size % HUES.length]);
  element.style.setProperty("--hue", hues.get(app));
}

export function bytes(n) {
  const unit = Math.min(Math.floor(Math.log2(n || 1) / 10), 4);
  const figure = n / 1024 ** unit;
  return `${figure < 100 ? Number(figure.toPrecision(3)) : Math.round(figure)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);
export const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
