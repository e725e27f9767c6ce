// Building elements. Strings always become text nodes, so no name in a model can become markup.

/** An element. Attributes that begin with "on" are listeners; null and false are left out, as are such children. */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const present = (children) => children.flat(Infinity).filter(Boolean);

/** The attributes that make an element act on a click, and on Enter or Space. */
export function pressable(act) {
  const onkeydown = (event) => {
    if (event.target !== event.currentTarget || (event.key !== "Enter" && event.key !== " ")) return;
    event.preventDefault();
    act();
  };
  return { tabindex: 0, onclick: act, onkeydown };
}

export function card({ title, note, controls }, ...children) {
  const heading = h(
    "div",
    { class: "heading" },
    h("h2", {}, title),
    controls && h("div", { class: "controls" }, controls),
  );
  return h("section", { class: "card" }, heading, note && h("p", { class: "note" }, note), children);
}

export const columns = (...cards) => h("div", { class: "columns" }, cards);
export const withAside = (...cards) => h("div", { class: "columns aside" }, cards);
export const stack = (...cards) => h("div", { class: "stack" }, cards);
export const soft = (text) => h("span", { class: "soft" }, text);

/** Headline figures, each [name, value, remark]. */
export function figures(...listed) {
  const figure = ([name, value, remark]) =>
    h("div", { class: "card" }, h("span", {}, name), h("b", {}, value), h("span", {}, remark));
  return h("div", { class: "figures" }, listed.filter(Boolean).map(figure));
}

/** Pairs of a name and a value. */
export function facts(...listed) {
  return h(
    "dl",
    {},
    listed.filter(Boolean).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

export const button = (label, onclick, more = {}) => h("button", { onclick, ...more }, label);

/** Buttons of which one is pressed. */
export function choice(names, current, choose) {
  return names.map((name) => button(name, () => choose(name), { "aria-pressed": String(name === current) }));
}

export function menu(label, names, index, choose) {
  const options = names.map((name, i) => h("option", { selected: i === index }, name));
  return h(
    "select",
    { "aria-label": label, onchange: (event) => choose(event.target.selectedIndex) },
    options,
  );
}

/** Shows the lines beside the pointer, or hides the tooltip if there are none. */
export function tooltip(event, lines) {
  const box = document.getElementById("tooltip");
  box.hidden = !lines;
  if (!lines) return;
  box.textContent = present(lines).join("\n");
  const beside = (at, size, room) => `${Math.max(at + 14 + size > room ? at - 14 - size : at + 14, 0)}px`;
  box.style.left = box.style.top = "0";
  box.style.left = beside(event.clientX, box.offsetWidth, innerWidth - 16);
  box.style.top = beside(event.clientY, box.offsetHeight, innerHeight);
}
