// Elements are only ever made from text, never from markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const problem = (error) => el("pre", { class: "problem", role: "alert" }, error.message);

/** `choices` has pairs of a label and a value. */
export function picker(label, choices, chosen, onChange) {
  const options = choices.map(([text, value]) =>
    el("option", { value, selected: value === chosen }, text),
  );
  const onchange = (event) => onChange(event.target.value);
  return el("label", {}, label, el("select", { "aria-label": label, onchange }, options));
}

/** If the focus is on a child, it goes to the control that takes that child's place. */
export function refill(parent, ...children) {
  const controls = () => [...parent.querySelectorAll("a, button, select")];
  const focused = controls().indexOf(document.activeElement);
  parent.replaceChildren(...children);
  controls()[focused]?.focus({ preventScroll: true });
}
