// Change an element to match new HTML, and touch only what differs: a selection and a scroll position then survive.

/** What is inside these belongs to reply.js, chart.js and grid.js. */
const PAINTED = "[data-reply].reply, [data-figure], [data-grid]";
/** Set in the browser: by opening a <details>, and by rescuing the focus. */
const VISITORS = ["open", "tabindex"];

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {Node} node */
const kindOf = (node) => `${node.nodeName} ${node instanceof Element && node.matches(PAINTED)}`;

/**
 * @param {Element} element
 * @param {string} html
 */
export function morph(element, html) {
  const template = element.ownerDocument.createElement("template");
  template.innerHTML = html;
  morphChildren(element, template.content);
}

/**
 * A child with a `data-key` is matched by it, and the others by their order.
 * @param {Element} old
 * @param {Element | DocumentFragment} wanted
 */
function morphChildren(old, wanted) {
  const keyed = new Map([...old.childNodes].map((node) => [keyOf(node), node]));
  const plain = [...old.childNodes].filter((node) => keyOf(node) === null);
  let next = 0;
  const children = [...wanted.childNodes].map((node) => {
    const key = keyOf(node);
    const match = key === null ? plain[next++] : keyed.get(key);
    if (!match || kindOf(match) !== kindOf(node)) return node;
    morphNode(match, node);
    return match;
  });
  const kept = new Set(children);
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  // Moving a node would lose its focus and scroll position, so new ones are put in around those that stay.
  let at = old.firstChild;
  for (const node of children) {
    if (node === at) at = at.nextSibling;
    else old.insertBefore(node, at);
  }
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function morphNode(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  const isPainted = old.matches(PAINTED);
  for (const { name } of [...old.attributes]) {
    if (!wanted.hasAttribute(name) && !VISITORS.includes(name) && !isPainted) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value && !(isPainted && name === "class")) old.setAttribute(name, value);
  }
  if (!isPainted) morphChildren(old, wanted);
}
