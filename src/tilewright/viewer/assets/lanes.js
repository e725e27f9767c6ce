// The timeline's body for a report file, which has no single tiles: a lane for each kernel.

import { box, palette, write } from "charts";
import { familyOf, isProduct, nameOf } from "data";
import { count, plural, sum } from "format";
import { isExchangeLit, isLit, selectStep } from "state";

const PITCH = 26; // pixels

export function kernelLanes({ barriers: { steps, tiles } }) {
  const marks = steps.flatMap((step) => marksOf(step, tiles));
  const lanes = [...new Set(["exchange", "waiting", ...marks.map((mark) => mark.lane)])];
  return {
    gutter: 210,
    header: 0,
    rows: 1,
    fewestRows: 1,
    height: () => PITCH * lanes.length,
    legend: [
      ["compute", "Products"],
      ["other", "Other kernels"],
      ["reserved", "First to last arrival"],
      ["exchange", "Exchange"],
    ],
    hint: "A bar runs from a kernel's first call to its last, and is as tall as its share of the tiles.",
    describe: () => "",
    draw(pen, frame) {
      const ink = palette("compute", "other", "reserved", "exchange", "line", "soft");
      lanes.forEach((lane, i) => {
        box(pen, ink.line, 0, frame.top + PITCH * (i + 1) - 1, frame.left + frame.width, 1);
        write(pen, ink.soft, lane, 0, frame.top + PITCH * (i + 0.5), { room: frame.left - 8 });
      });
      for (const mark of marks) {
        const [x, end] = [frame.x(mark.start), frame.x(mark.end)];
        const height = Math.max((PITCH - 5) * mark.share, 2);
        const lit = mark.calls ? isLit(mark.step, mark.calls) : isExchangeLit(mark.step);
        pen.globalAlpha = lit ? 1 : 0.22;
        if (end > x)
          box(
            pen,
            ink[mark.colour],
            x,
            frame.top + PITCH * (lanes.indexOf(mark.lane) + 1) - 1 - height,
            Math.max(end - x, 1.5),
            height,
          );
      }
    },
    find(frame, cycle, y) {
      const lane = lanes[Math.floor((y - frame.top) / PITCH)];
      const slack = frame.cycleAt(2) - frame.cycleAt(0);
      const mark = marks.find((x) => x.lane === lane && x.start - slack <= cycle && cycle < x.end + slack);
      return (
        mark && { lines: [...mark.lines, `Superstep ${mark.step}`], choose: () => selectStep(mark.step) }
      );
    },
  };
}

function marksOf({ number: step, lateTile, record: { kernels, exchange } }, tiles) {
  const variantsOf = (calls) =>
    kernels.filter((x) => x.operation === calls.operation && familyOf(x.kernel) === familyOf(calls.kernel));
  const marks = kernels.map((calls) => ({
    lane: familyOf(calls.kernel),
    colour: isProduct(calls.kernel) ? "compute" : "other",
    start: calls.start,
    end: calls.end,
    share: Math.min(sum(variantsOf(calls), (x) => x.tiles) / tiles, 1),
    lines: [
      calls.kernel,
      nameOf(calls.operation),
      `${plural(calls.tiles, "tile")}, up to ${count(calls.maximumCycles)} cycles a call`,
    ],
    calls,
  }));
  if (exchange) {
    const { firstEntry, lastEntry, lastExit } = exchange;
    const waiting = [`The first tile waits ${count(lastEntry - firstEntry)} cycles for tile ${lateTile}`];
    const moving = [`Barrier and exchange, ${count(lastExit - lastEntry)} cycles`];
    marks.push({
      lane: "waiting",
      colour: "reserved",
      start: firstEntry,
      end: lastEntry,
      share: 1,
      lines: waiting,
    });
    marks.push({
      lane: "exchange",
      colour: "exchange",
      start: lastEntry,
      end: lastExit,
      share: 1,
      lines: moving,
    });
  }
  return marks.map((mark) => ({ ...mark, step }));
}
