// The whole system in time: the host's transfers, each chip's work, and the link phases between chips.

import { adjust, go, integer, span, spanText } from "address";
import { bar, box, canvas, legend, palette, split, write } from "charts";
import { addParts, nameOf } from "data";
import { button, card, columns, figures, h, soft, stack } from "dom";
import { bytes, clamp, count, duration, groupBy, percent, plural, significant, sum, ticks } from "format";
import { followGestures, movingKeys, within, zoomed } from "gestures";
import { largestOperations } from "operations";
import { showing, state } from "state";
import { cosineFigure, overlapNote } from "summary";
import { amount, number, picture, table, text, word } from "table";

/** For each kind of interval, its colour and its name. */
const KINDS = {
  work: ["compute", "Its own work"],
  streaming: ["host", "Reading weights from the host"],
  waiting: ["reserved", "Waiting for other chips"],
  link: ["link", "Link phase"],
};
const [GUTTER, AXIS] = [112, 22]; // pixels
const FEWEST_CYCLES = 100;

export function systemView(profile) {
  const { system } = profile;
  const several = system.chips.length > 1;
  return [
    headline(system),
    timeCard(system),
    profile.path &&
      columns(pathCard(profile), card({ title: "Its longest operations" }, largestOperations(profile, 6))),
    stack(chipsCard(system), several && meetingsCard(system)),
  ];
}

function headline({ summary, chips }) {
  const several = chips.length > 1;
  const stages = new Set(chips.map((chip) => chip.stage).filter((stage) => stage !== null)).size;
  const runsASecond = (1000 * summary.cycles) / summary.milliseconds / summary.interval_cycles;
  return figures(
    ["Cycles, simulated", count(summary.cycles), `${duration(summary.milliseconds)} for one run`],
    ["Chips", count(chips.length), several ? `in ${plural(stages, "stage")}` : "and the host"],
    several && ["Link phases", count(summary.link_cycles), "cycles of the critical path"],
    several && [
      "Between runs",
      count(summary.interval_cycles),
      `cycles, or ${significant(runsASecond)} runs a second`,
    ],
    summary.stream_cycles && [
      "Reading weights",
      count(summary.stream_cycles),
      `cycles, for ${bytes(summary.streamed_bytes)}`,
    ],
    ["Inputs and outputs", count(summary.host_cycles), "more cycles, before and after the run"],
    several && cosineFigure(summary),
  );
}

function pathCard({ path, summary }) {
  const parts = addParts(path, (chip) => chip.total);
  return card(
    { title: "The critical path", note: "It follows the last chip to arrive at each link phase." },
    split(parts),
    overlapNote(summary, parts),
    summary.notes.map((note) => h("p", { class: "note" }, note)),
  );
}

/** The profile of one of the chips, if the page has it. */
function profileOf(chip) {
  const { file, entry } = state.profile;
  return state.profiles.find((each) => each.file === file && each.entry === entry && each.chip === chip);
}

const open = (chip) => profileOf(chip) && go({ ...showing(profileOf(chip)), view: "summary" });
const chosenMeeting = (system) => integer("phase", system.meetings.length);

/** Selects a link phase, and lets the chart show it if it lies outside the window. */
function selectMeeting(system, number) {
  const [window, { start, end }] = [span("period"), system.meetings[number]];
  const before = system.host[0];
  const hidden = window && (end + before <= window[0] || start + before >= window[1]);
  go({ phase: number === chosenMeeting(system) ? null : number, ...(hidden && { period: null }) });
}

function timeCard(system) {
  const [before, after] = system.host;
  const whole = [0, Math.max(before + system.summary.cycles + after, 1)];
  const view = { cycles: within(span("period") ?? whole, whole, FEWEST_CYCLES), rows: [0, 1] };
  function show({ cycles = view.cycles }) {
    view.cycles = within(cycles, whole, FEWEST_CYCLES);
    adjust({ period: spanText(view.cycles) });
    chart.repaint();
  }
  const keys = { ...movingKeys(view, show), ArrowUp: null, ArrowDown: null }; // all the lanes are always shown
  const chart = lanesCanvas(system, view, keys);
  followGestures(chart, { left: GUTTER, top: AXIS }, view, show);

  const meeting = system.meetings[chosenMeeting(system)];
  const controls = [
    button("+", () => show({ cycles: zoomed(view.cycles, 0.5) }), { "aria-label": "Zoom in" }),
    button("−", () => show({ cycles: zoomed(view.cycles, 2) }), { "aria-label": "Zoom out" }),
    button("Whole run", () => show({ cycles: whole })),
    meeting &&
      button("Selection", () => show({ cycles: zoomed([meeting.start + before, meeting.end + before], 4) })),
  ];
  const used = new Set(system.chips.flatMap((chip) => chip.intervals.map(([kind]) => kind)));
  const key = [["host", "Inputs and outputs"], ...[...used].map((kind) => KINDS[kind])];
  if (system.meetings.length) key.push(["ink", "Critical path"]);
  const note = `Cycle 0 is the start of the run, after the inputs have arrived. ${system.summary.host_note}`;
  return card({ title: "The system in time", note, controls }, chart, legend(key));
}

/** A lane for the host, and one for each chip. The window counts cycles from the start of the inputs. */
function lanesCanvas(system, view, keys) {
  const [before, after] = system.host;
  const { cycles } = system.summary;
  const host = [
    ["Inputs", -before, 0],
    ["Outputs", cycles, cycles + after],
  ];
  const pitch = clamp(Math.floor(430 / (system.chips.length + 1)), 12, 30);
  const top = (lane) => AXIS + lane * pitch;
  const scaleAt = (width) => (width - GUTTER) / (view.cycles[1] - view.cycles[0]);

  function draw(pen, width) {
    const ink = palette(
      ...Object.values(KINDS).map(([colour]) => colour),
      "waiting",
      "soft",
      "line",
      "ink",
      "accent",
    );
    const x = (cycle) => clamp(GUTTER + (cycle + before - view.cycles[0]) * scaleAt(width), GUTTER, width);
    const mark = (style, start, end, y, height) =>
      x(end) > x(start) && box(pen, style, x(start), y, Math.max(x(end) - x(start), 0.7), height);
    for (const cycle of ticks(view.cycles[0] - before, view.cycles[1] - before, (width - GUTTER) / 130)) {
      box(pen, ink.line, Math.round(x(cycle)), 4, 1, AXIS - 4);
      if (x(cycle) < width - 80) write(pen, ink.soft, count(cycle), x(cycle) + 5, 11);
    }
    const lane = (number, name, style) => {
      box(pen, ink.waiting, GUTTER, top(number), width - GUTTER, pitch - 2);
      write(pen, style, name, 0, top(number) + pitch / 2);
    };
    lane(0, "Host", ink.soft);
    for (const [, start, end] of host) mark(ink.host, start, end, top(0), pitch - 2);
    for (const chip of system.chips) {
      const stage = system.meetings.length && chip.stage !== null ? `, stage ${chip.stage}` : "";
      lane(
        chip.chip + 1,
        `Chip ${chip.chip}${stage}`,
        chip.chip === state.profile.chip ? ink.accent : ink.soft,
      );
      let position = 0;
      for (const [kind, start, end, meeting] of chip.intervals) {
        const dimmed = chosenMeeting(system) !== null && meeting !== chosenMeeting(system);
        pen.globalAlpha = dimmed ? 0.3 : kind === "waiting" ? 0.55 : 1;
        mark(ink[KINDS[kind][0]], start, end, top(chip.chip + 1), pitch - 2);
        pen.globalAlpha = 1;
        if (kind !== "waiting" && chip.critical?.includes(position))
          mark(ink.ink, start, end, top(chip.chip + 2) - 4, 2);
        if (kind === "link") position += 1;
      }
    }
  }
  function find(x, y, width) {
    const [lane, slack] = [Math.floor((y - AXIS) / pitch), 2 / scaleAt(width)];
    const cycle = view.cycles[0] - before + (x - GUTTER) / scaleAt(width);
    const chip = system.chips[lane - 1];
    if (x < GUTTER) return chip && { lines: [`Open chip ${chip.chip}`], choose: () => open(chip.chip) };
    const intervals = lane === 0 ? host : (chip?.intervals ?? []);
    const near = intervals.filter(([, start, end]) => start - slack <= cycle && cycle < end + slack);
    const found = near.find(([kind]) => kind === "link") ?? near[0];
    return found && describe(system, chip, found);
  }
  return canvas({
    id: "system-lanes",
    label: "The system in time",
    height: top(system.chips.length + 1),
    draw,
    find,
    keys,
  });
}

function describe(system, chip, [kind, start, end, number]) {
  const meeting = system.meetings[number];
  const lines = [
    `${KINDS[kind]?.[1] ?? kind}, ${count(end - start)} cycles`,
    meeting && `Link phase ${number}: ${nameOf(meeting.operation)}, ${bytes(meeting.bytes)}`,
    `${chip ? `Chip ${chip.chip}` : "The host"}, from cycle ${count(start)}`,
  ];
  return { lines, choose: () => (meeting ? selectMeeting(system, number) : chip && open(chip.chip)) };
}

function chipsCard({ chips, summary }) {
  const rows = chips.map((chip) => {
    const spent = groupBy(chip.intervals, ([kind]) => kind);
    const cycles = (kind) => sum(spent.get(kind) ?? [], ([, start, end]) => end - start);
    const times = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, cycles(kind)]));
    return { ...chip, times, finished: summary.cycles - (chip.intervals.at(-1)?.[2] ?? 0) };
  });
  const several = chips.length > 1;
  const timeColumn = (title, kind) =>
    rows.some((row) => row.times[kind]) && number(title, (row) => row.times[kind]);
  const listing = table(
    "chip-table",
    rows,
    [
      number("Chip", (row) => row.chip),
      several &&
        number(
          "Stage",
          (row) => row.stage,
          (stage) => String(stage ?? "idle"),
        ),
      several &&
        word(
          "Program",
          (row) => row.like,
          (row) => (row.like === row.chip ? "its own" : soft(`as chip ${row.like}`)),
        ),
      timeColumn("Own work", "work"),
      timeColumn("Reading weights", "streaming"),
      timeColumn("Waiting", "waiting"),
      timeColumn("Links", "link"),
      several && number("Finished early", (row) => row.finished),
      picture((row) =>
        bar(
          Object.entries(KINDS).map(([kind, [colour]]) => [colour, row.times[kind]]),
          summary.cycles,
        ),
      ),
      amount("Weights", (row) => row.weight_bytes, bytes),
      rows.some((row) => row.state_bytes) && amount("State", (row) => row.state_bytes, bytes),
      number("Fullest tile", (row) => row.peak / summary.tile_bytes, percent),
    ],
    {
      selected: (row) => several && row.chip === state.profile.chip,
      choose: (row) => open(row.chip),
      height: "short",
    },
  );
  return card(
    { title: "Chips", note: "Each chip's cycles add up to the run. Click a chip to see its own views." },
    listing,
  );
}

/** Consecutive numbers as ranges, such as 0–3, 8. */
function ranges(numbers) {
  const firsts = numbers.filter((number) => !numbers.includes(number - 1));
  const lasts = numbers.filter((number) => !numbers.includes(number + 1));
  return firsts.map((first, i) => (first === lasts[i] ? `${first}` : `${first}–${lasts[i]}`)).join(", ");
}

function meetingsCard(system) {
  const rows = system.meetings
    .map((meeting, number) => ({ ...meeting, number }))
    .sort((a, b) => a.start - b.start);
  const waits = system.chips.flatMap((chip) => chip.intervals.filter(([kind]) => kind === "waiting"));
  const longestWaits = groupBy(
    waits.sort((a, b) => a[1] - b[1]),
    ([, , , number]) => number,
  );
  const listing = table(
    "link-table",
    rows,
    [
      number("Phase", (row) => row.number),
      text("Operation", (row) => nameOf(row.operation)),
      word("Chips", (row) => ranges(row.chips)),
      number("Start", (row) => row.start),
      number("Cycles", (row) => row.end - row.start),
      number("Longest wait", (row) => row.start - (longestWaits.get(row.number)?.[0][1] ?? row.start)),
      number("Hops", (row) => row.hops),
      amount("Between chips", (row) => row.bytes, bytes),
    ],
    {
      selected: (row) => row.number === chosenMeeting(system),
      choose: (row) => selectMeeting(system, row.number),
      height: "short",
      limit: 100,
    },
  );
  return card(
    { title: "Link phases", note: "In time order. A phase's cycles include its barrier." },
    listing,
  );
}
