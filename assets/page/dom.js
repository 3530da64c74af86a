// Building DOM. Strings only ever become text nodes, so nothing from a model or a file can be markup.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  if (name === "button") element.type = "button";
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat().filter((child) => child || child === 0);

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

// Writing the same text again would drop the visitor's selection.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function showNotice(element, message) {
  setText(element, message ?? "");
  element.hidden = !message;
}

const drawn = new WeakMap();

// Redraw an element only when what it shows has changed, which keeps open menus and focus as they are.
export function whenChanged(element, value, draw) {
  const key = JSON.stringify(value);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  draw();
}
