// Assembly kernels: the longest call of each in each operation, and its listing with cycles by line.

import { go, integer, option, setter } from "address";
import { bar } from "charts";
import { familyOf, nameOf } from "data";
import { card, choice, facts, h, soft } from "dom";
import { best, count, largest, percent, sum } from "format";
import { hasSelection, isLit } from "state";
import { amount, number, picture, table, text } from "table";

const [RUN, WHOLE] = ["Lines that ran", "Whole source"];

const emulatedCycles = (call) => (call.problem ? null : sum(call.lines, ([, , , cycles]) => cycles));

export function assemblyView({ listings }) {
  const calls = [...listings.calls].sort((a, b) => b.price - a.price);
  const ofSelection = hasSelection() ? calls.filter((call) => isLit(call.superstep, call)) : [];
  const shown = calls[integer("listing")] ?? ofSelection[0] ?? calls[0];
  const listing = table(
    "assembly-calls",
    calls,
    [
      text(
        "Kernel and operation",
        (call) => call.kernel,
        (call) => [familyOf(call.kernel), h("br"), soft(nameOf(call.operation))],
      ),
      number("Simulated", (call) => call.price),
      number("Emulated", emulatedCycles),
    ],
    {
      selected: (call) => call === shown,
      choose: (call) => go({ listing: calls.indexOf(call) }),
      height: "tall",
    },
  );
  const note = "The cycles of each kernel's longest call in each operation.";
  return h(
    "div",
    { class: "columns leading" },
    card({ title: "Calls", note }, listing),
    listingCard(shown, listings.sources[shown.source]),
  );
}

function listingCard(call, source) {
  const sizes = Object.entries(call.sizes).map(([name, size]) => `${name} ${count(size)}`);
  const about = facts(
    ["Call", `${nameOf(call.operation)}, on tile ${call.tile} in superstep ${call.superstep}`],
    sizes.length && ["Sizes", sizes.join(", ")],
  );
  if (call.problem)
    return card({ title: call.kernel, note: `It cannot be emulated by itself: ${call.problem}` }, about);

  const extent = source ? option("lines", [RUN, WHOLE]) : RUN;
  const rows = linesOf(call, extent === WHOLE && source);
  const [total, most] = [emulatedCycles(call), largest(rows, (row) => row.cycles ?? 0)];
  const hottest = best(rows, (row) => row.cycles ?? 0);
  const blank = (format) => (value) => (value == null ? "" : format(value));
  const columns = [
    number("Line", (row) => row.line || null, blank(String)),
    { ...text("Instruction", (row) => row.text), kind: "code" },
    number("Executions", (row) => row.executions, blank(count)),
    amount("Cycles", (row) => row.cycles, blank(count)),
    number("Share", (row) => (row.cycles == null ? null : row.cycles / total), blank(percent)),
    picture((row) => bar([["compute", row.cycles ?? 0]], most)),
  ];
  return card(
    {
      title: call.kernel,
      note:
        "These are emulated cycles, on random inputs. Executions are those of all six workers. " +
        "A cycle that no worker uses counts for the supervisor, so “sync” has the time of idle workers.",
      controls: source && choice([RUN, WHOLE], extent, setter("lines")),
    },
    about,
    table("listing", rows, columns, { height: "tall", limit: Infinity, selected: (row) => row === hottest }),
  );
}

/** The lines that ran, and with a `source`, its other lines among them. Line 0 is the caller. */
function linesOf(call, source) {
  const ran = call.lines.map(([line, text, executions, cycles]) => ({ line, text, executions, cycles }));
  if (!source) return ran;
  const byNumber = new Map(ran.map((row) => [row.line, row]));
  const whole = source.split("\n").map((text, i) => ({ ...byNumber.get(i + 1), line: i + 1, text }));
  return [...ran.filter((row) => !row.line), ...whole];
}
