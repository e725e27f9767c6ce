// Would packing a fragmented exchange pay? A row for each phase, and the four modes of one of them.

import { card, facts, h, withAside } from "dom";
import { best, bytes, count, groupBy } from "format";
import { isStepSelected, selectStep, selected } from "state";
import { number, table, text, word } from "table";

/** The fields of a mode. Those that a file lacks are left out. */
const FIELDS = [
  ["Transfers", "transfers"],
  ["Receives", "receive_fragments"],
  ["Most on a tile", "maximum_endpoint_fragments"],
  ["Scratch bytes", "combined_staging_max_bytes"],
  ["Copy loops", "affine_copy_loops"],
  ["Copies, at least", "copy_cycles_floor"],
  ["Row bytes", "scheduled_row_max_bytes"],
  ["Exchange", "scheduled_horizon_cycles"],
  ["Copies", "copy_cycles"],
  ["Cycles", "total_cycles"],
];

export function phasesOf(profile) {
  const phases = [...groupBy(profile.staging.records, (record) => record.phase).values()];
  return phases.map((modes) => ({
    ...(modes.find((record) => record.mode === "original") ?? modes[0]),
    modes,
  }));
}

/** A file without schedules can still say how far the fragments would fall. */
function verdictOf(phase) {
  if (phase.verdict) return phase.verdict;
  const possible = phase.modes.filter((record) => record.replay_address_ranges_valid);
  const fewest = best(possible, (record) => -record.maximum_endpoint_fragments);
  if (!fewest || fewest.maximum_endpoint_fragments >= phase.maximum_endpoint_fragments)
    return "no staging leaves fewer fragments";
  return `staging ${fewest.mode} would leave ${count(fewest.maximum_endpoint_fragments)} on a tile, for at least ${count(fewest.copy_cycles_floor)} cycles of copies`;
}

export function stagingView(profile) {
  const phases = phasesOf(profile);
  if (!phases.length) return card({ title: "Staging", note: "There are no exchanges." });
  const has = (key) => profile.staging.records.some((record) => record[key] != null);
  const isSelected = (phase) => isStepSelected(phase.phase);
  const listing = table(
    "staging-table",
    phases,
    [
      number(profile.summary ? "Step" : "Phase", (phase) => phase.phase),
      text("What it moves", (phase) => phase.label.replace(/^moves for /, "")),
      number("Transfers", (phase) => phase.transfers),
      number("Most on a tile", (phase) => phase.maximum_endpoint_fragments),
      profile.staging.records.some((x) => x.iterations > 1) && number("Runs", (phase) => phase.iterations),
      has("total_cycles") && number("Cycles", (phase) => phase.total_cycles),
      text("Verdict", verdictOf),
    ],
    { selected: isSelected, choose: (phase) => selectStep(phase.phase), height: "tall" },
  );
  const note =
    "Staging packs short transfers into scratch, at the sender, the receiver or both. The most fragmented exchange is first.";
  const shown =
    phases.find((phase) => phase.phase === selected("superstep")) ?? phases.find(isSelected) ?? phases[0];
  const verdict = h("p", { id: "staging-verdict", class: "verdict" }, profile.staging.verdict);
  return withAside(card({ title: "Would staging pay?", note }, verdict, listing), modesCard(shown, has));
}

function modesCard(phase, has) {
  const cell =
    (record) =>
    ([, key]) =>
      key ? record[key] : null;
  const shown =
    (record) =>
    (value, [, key]) =>
      key ? count(value) : record.replay_address_ranges_valid ? "yes" : "no";
  const columns = phase.modes.map((record) =>
    number(record.mode.replace("destination", "dest."), cell(record), shown(record)),
  );
  const rows = [...FIELDS.filter(([, key]) => has(key)), ["Scratch fits"]];
  return card(
    { title: `Exchange ${phase.phase} in each mode`, note: phase.label },
    table("staging-modes", rows, [word("", ([name]) => name), ...columns], { search: false }),
    facts(
      [
        "Sent",
        `${bytes(phase.transmitted_bytes)}, at most ${bytes(phase.maximum_outgoing_bytes)} by one tile`,
      ],
      [
        "Received",
        `${bytes(phase.received_bytes)}, at most ${bytes(phase.maximum_incoming_bytes)} by one tile`,
      ],
    ),
  );
}
