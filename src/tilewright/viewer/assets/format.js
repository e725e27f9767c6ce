// Numbers as people read them, and a little arithmetic on lists.

export const count = (x) => (x == null ? "–" : Math.round(x).toLocaleString("en-US"));
export const mean = (x) => (x == null ? "–" : x.toLocaleString("en-US", { maximumFractionDigits: 1 }));
export const signed = (x) => (x == null ? "–" : (x >= 0.5 ? "+" : x <= -0.5 ? "−" : "") + count(Math.abs(x)));
export const plural = (x, noun) => `${count(x)} ${noun}${x === 1 ? "" : "s"}`;
export const significant = (x) =>
  x == null ? "–" : x.toLocaleString("en-US", { maximumSignificantDigits: 3 });
export const hex = (x) => `0x${x.toString(16)}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

/** It is never rounded to 0% or 100%. */
export function percent(share) {
  if (!Number.isFinite(share)) return "–";
  if (share > 0 && share < 0.0005) return "<0.1%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  const nearAnEnd = (share !== 0 && Math.abs(share) < 0.0995) || (share < 1 && share >= 0.995);
  return `${(100 * share).toFixed(nearAnEnd ? 1 : 0)}%`;
}

export function bytes(size) {
  if (size == null || size < 1024) return size == null ? "–" : `${count(size)} B`;
  const power = clamp(Math.floor(Math.log2(size) / 10), 1, 3);
  return `${significant(size / 1024 ** power)} ${["KiB", "MiB", "GiB"][power - 1]}`;
}

export const duration = (ms) => (ms < 0.1 ? `${significant(1000 * ms)} µs` : `${significant(ms)} ms`);

export function flops(x) {
  const power = clamp(Math.floor(Math.log10(x || 1) / 3), 0, 4);
  return `${significant(x / 1000 ** power)} ${["", "k", "M", "G", "T"][power]}FLOP`;
}

export const clamp = (x, low, high) => Math.max(Math.min(x, high), low);
export const sum = (items, of = (x) => x) => items.reduce((total, item) => total + of(item), 0);
export const largest = (items, of = (x) => x) => items.reduce((most, item) => Math.max(most, of(item)), 0);
export const range = (length) => Array.from({ length }, (_, i) => i);

/** The item for which `of` is greatest, and the first of equals. */
export const best = (items, of) => items.reduce((a, b) => (of(b) > of(a) ? b : a), items[0]);

export function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return groups;
}

/** About `wanted` round whole numbers from low to high. */
export function ticks(low, high, wanted) {
  const rough = Math.max((high - low) / Math.max(wanted, 1), 1);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  return range(Math.max(Math.floor(high / step) - first + 1, 0)).map((i) => (first + i) * step);
}
