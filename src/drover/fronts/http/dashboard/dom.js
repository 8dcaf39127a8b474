// Text reaches the page through these alone, and only ever as text nodes.

/** @template {Element} T @param {string} selector @param {new () => T} type @param {ParentNode} [within] */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @param {string} selector @param {ParentNode} [within] */
export const part = (selector, within) => find(selector, HTMLElement, within);

/** @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag @param {string} className @param {(Node | string)[]} children */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** Leaves an unchanged text alone, so that a selection in it stays. @param {HTMLElement} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {HTMLElement} element @param {string} state @param {string} [label] */
export function setState(element, state, label = state) {
  element.dataset.state = state;
  setText(element, label);
  return element;
}

/** @param {string} label @param {string} className @param {() => unknown} action */
export function button(label, className, action) {
  const element = make("button", className, label);
  element.addEventListener("click", () => void attempt(action));
  return element;
}

/** Does what the user asked for, and shows why if it fails. @param {() => unknown} action */
export async function attempt(action) {
  setText(part("#problem"), "");
  try {
    await action();
  } catch (error) {
    setText(part("#problem"), error instanceof Error ? error.message : String(error));
  }
}

/**
 * Makes a list's children those of `items`, keeping the ones that stay, and with them the focus.
 * @template T @param {HTMLElement} list @param {T[]} items @param {(item: T) => string} keyOf
 * @param {(item: T) => HTMLElement} create @param {(element: HTMLElement, item: T) => void} [update]
 */
export function sync(list, items, keyOf, create, update) {
  const wanted = new Set(items.map(keyOf));
  /** @type {Map<string, HTMLElement>} */
  const kept = new Map();
  for (const child of [...list.children]) {
    if (child instanceof HTMLElement && wanted.has(child.dataset.key ?? "")) kept.set(child.dataset.key ?? "", child);
    else child.remove();
  }
  items.forEach((item, index) => {
    const element = kept.get(keyOf(item)) ?? create(item);
    element.dataset.key = keyOf(item);
    update?.(element, item);
    if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
  });
}

export const count = new Intl.NumberFormat("en");
