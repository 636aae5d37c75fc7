// Builds and updates elements. Strings only ever become text nodes, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens to the event that its key names.
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (isPresent(value)) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {unknown} value */
function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  return children.flat().filter(isPresent).map((child) =>
    child instanceof Node ? child : new Text(String(child))
  );
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes `parent` hold the likes of `children`, changing only what differs, so that focus, selection and
 * scrolling survive each refresh. An element that is kept keeps its old listeners.
 *
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function patch(parent, ...children) {
  const [old, wanted] = [[...parent.childNodes], nodes(children)];
  old.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const kept = old[index];
    if (!kept) {
      parent.append(node);
    } else if (kept.nodeName !== node.nodeName) {
      kept.replaceWith(node);
    } else if (kept instanceof Element && node instanceof Element) {
      kept.getAttributeNames().filter((name) => !node.hasAttribute(name)).forEach((name) =>
        kept.removeAttribute(name)
      );
      for (const { name, value } of node.attributes) {
        if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
      }
      patch(kept, [...node.childNodes]);
    } else if (kept.nodeValue !== node.nodeValue) {
      kept.nodeValue = node.nodeValue;
    }
  });
}

/** @param {string} selector Of an element in index.html. */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}
