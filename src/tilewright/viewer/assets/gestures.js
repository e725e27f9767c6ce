// Moving a chart's window with the wheel, the pointer and the keys.
//
// A `view` has the window's `cycles` and `rows`, each as [low, high], and `show` takes new ones.

import { clamp } from "format";
import { state } from "state";

/** Scaled about the point that lies `share` of the way along. */
export function zoomed([low, high], factor, share = 0.5) {
  const fixed = low + share * (high - low);
  return [fixed - (fixed - low) * factor, fixed + (high - fixed) * factor];
}

const shifted = ([low, high], share) => [low + share * (high - low), high + share * (high - low)];

/** A window moved, and if need be resized, to lie within some bounds. */
export function within([low, high], [first, last], shortest) {
  const length = Math.min(Math.max(high - low, shortest), last - first);
  const start = clamp((low + high - length) / 2, first, last - length);
  return [start, start + length];
}

/** Makes the wheel zoom, and dragging pan. `left` and `top` are the pixels beside the chart's plot. */
export function followGestures(chart, { left, top }, view, show) {
  const across = (x) => x / (chart.clientWidth - left);
  const down = (y) => y / (chart.clientHeight - top);
  chart.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const [dx, dy] = [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode ? 30 : 1));
      const factor = Math.exp(clamp(dy || dx, -300, 300) / 400);
      if (event.shiftKey) show({ rows: zoomed(view.rows, factor, clamp(down(event.offsetY - top), 0, 1)) });
      else if (Math.abs(dx) > Math.abs(dy)) show({ cycles: shifted(view.cycles, across(dx)) });
      else show({ cycles: zoomed(view.cycles, factor, clamp(across(event.offsetX - left), 0, 1)) });
    },
    { passive: false },
  );

  let grip = null;
  chart.addEventListener("pointerdown", (event) => {
    grip = { x: event.clientX, y: event.clientY, ...view };
    chart.dragged = false;
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("lostpointercapture", () => (grip = null));
  chart.addEventListener("pointermove", (event) => {
    if (!grip) return;
    const [dx, dy] = [grip.x - event.clientX, grip.y - event.clientY];
    chart.dragged ||= Math.hypot(dx, dy) > 4;
    if (chart.dragged) show({ cycles: shifted(grip.cycles, across(dx)), rows: shifted(grip.rows, down(dy)) });
  });
}

/** The keys that zoom and pan. */
export function movingKeys(view, show) {
  const zoom = (axis, factor) => () => show({ [axis]: zoomed(view[axis], factor, focusOf(axis)) });
  const pan = (axis, share) => () => show({ [axis]: shifted(view[axis], share) });
  const focusOf = (axis) => {
    const [low, high] = view.rows;
    const onTile = axis === "rows" && state.tile !== null && state.tile >= low && state.tile < high;
    return onTile ? (state.tile + 0.5 - low) / (high - low) : 0.5;
  };
  return {
    "+": zoom("cycles", 0.7),
    "=": zoom("cycles", 0.7),
    "-": zoom("cycles", 1 / 0.7),
    "]": zoom("rows", 0.5),
    "[": zoom("rows", 2),
    ArrowLeft: pan("cycles", -0.15),
    ArrowRight: pan("cycles", 0.15),
    ArrowUp: pan("rows", -0.15),
    ArrowDown: pan("rows", 0.15),
  };
}
