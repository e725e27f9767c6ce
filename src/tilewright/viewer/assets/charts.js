// Bars, legends and canvases. A colour is the name of a variable in the style sheet.

import { PARTS, PART_NAMES, cyclesOf, partsOf } from "data";
import { h, tooltip } from "dom";
import { count, percent } from "format";

export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const rgb = (name) => [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16));
export const palette = (...names) => Object.fromEntries(names.map((name) => [name, colour(name)]));

/** Pieces of [colour, amount], where `whole` fills the width. */
export function bar(pieces, whole, size = "") {
  const piece = ([name, amount]) =>
    h("i", { style: `width:${(100 * Math.max(amount, 0)) / (whole || 1)}%;background:var(--${name})` });
  return h("div", { class: `bar ${size}` }, pieces.map(piece));
}

/** Entries of [colour, text]. */
export function legend(entries) {
  const entry = ([name, text]) => h("span", {}, h("i", { style: `background:var(--${name})` }), text);
  return h("div", { class: "legend" }, entries.map(entry));
}

export const partsBar = (parts, whole, size) =>
  bar(
    PARTS.map((part) => [part, parts[part]]),
    whole,
    size,
  );
export const partsLegend = (profile) => legend(partsOf(profile).map((part) => [part, PART_NAMES[part]]));

/** A large bar of a run's parts, with their figures beneath it. */
export function split(parts) {
  const whole = cyclesOf(parts);
  const entry = (part) => [
    part,
    `${PART_NAMES[part]} ${count(parts[part])} (${percent(parts[part] / whole)})`,
  ];
  return [
    partsBar(parts, whole, "large"),
    legend(PARTS.filter((part) => part !== "link" || parts.link).map(entry)),
  ];
}

/**
 * A canvas as wide as its card. `draw(pen, width, height)` paints it in CSS pixels, and `find(x, y, width)`
 * says what is at a point: {lines} for the tooltip, and {choose} for a click. Its `repaint()` draws it again.
 * `keys` has a handler for each key that it answers to.
 */
export function canvas({ id, label, height, draw, find, keys }) {
  const element = h("canvas", { id, role: "img", "aria-label": label, tabindex: keys && 0 });
  element.keys = keys;
  const heightAt = typeof height === "function" ? height : () => height;
  element.repaint = () => {
    const width = element.clientWidth;
    if (!width) return;
    const tall = Math.round(heightAt(width));
    element.style.height = `${tall}px`;
    element.width = Math.round(width * devicePixelRatio);
    element.height = Math.round(tall * devicePixelRatio);
    const pen = element.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    pen.textBaseline = "middle";
    draw(pen, width, tall);
  };
  const under = (event) => find(event.offsetX, event.offsetY, element.clientWidth);
  element.addEventListener("mousemove", (event) =>
    tooltip(event, event.buttons ? null : under(event)?.lines),
  );
  element.addEventListener("mouseleave", (event) => tooltip(event, null));
  element.addEventListener("click", (event) => element.dragged || under(event)?.choose?.());
  return element;
}

export function box(pen, style, x, y, width, height) {
  pen.fillStyle = style;
  pen.fillRect(x, y, width, height);
}

/** Text. A dotted name that does not fit `room` loses its first parts, and then its last letters. */
export function write(pen, style, text, x, y, { align = "left", room = Infinity } = {}) {
  const width = pen.measureText(text).width;
  const rest = text.slice(text.indexOf(".") + 1).replace(/^\*\./, "");
  if (width > room && rest !== text && /^\D/.test(rest))
    return write(pen, style, rest, x, y, { align, room });
  const kept = width > room ? Math.floor((text.length * room) / width) - 2 : text.length;
  if (kept < Math.min(text.length, 4)) return;
  pen.fillStyle = style;
  pen.textAlign = align;
  pen.fillText(kept < text.length ? `${text.slice(0, kept)}…` : text, x, y);
}
