import json
from collections import Counter

import numpy as np
import pytest
from one_tile import call_table
from profiled import measured_barriers
from support import batch_of, make_phase, only_timing, random_phase, shared

from tilewright.cli.findings import print_barriers
from tilewright.exchange import schedule
from tilewright.program import Loop, Superstep
from tilewright.program.timeline import timing
from tilewright.reports.barriers import (
    Parts,
    along_critical_path,
    as_report,
    barriers_report,
    largest_losses,
    simulated_barriers,
    split,
)
from tilewright.reports.barriers.shares import shares
from tilewright.reports.report_files import barrier_records
from tilewright.target import fabric, load_target


def program_of(*supersteps, count=1):
    labels = (("norm", "model.py:3"), ("next", "model.py:4"))
    return only_timing([Loop(count, supersteps)] if count > 1 else supersteps, labels)


def work(kernel, tiles, cycles, label=0):
    return batch_of(kernel, np.concatenate([call_table(tile=t, cycles=cycles) for t in tiles]), label)


def contains(ours, theirs):
    if isinstance(theirs, dict):
        return all(contains(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(contains, ours, theirs))
    return ours == theirs


@pytest.fixture
def sample():
    return json.loads(shared("data/samples/barriers.json").read_text())


def test_the_measured_samples_derived_fields_recompute_exactly(sample):
    erased = json.loads(json.dumps(sample))
    for record in erased:
        record.update(spanCycles=0, workCycles=0, occupancy=0, unattributedBeforeBarrierCycles=0)
        if record["exchange"]:
            record["exchange"].update(arrivalSpreadCycles=0, afterLastArrivalCycles=0)
            if record["start"] > min(
                x["start"] for x in sample
            ):  # the exit before the first is not in the file
                record["exposedPreparationCycles"] = 0
        record.update(start=0, end=0)
    assert contains(as_report(barrier_records(erased)), sample)
    assert split(barrier_records(erased)) == Parts(271_854, 215_439, 7_317)


def test_the_measured_samples_losses_include_the_copy_on_tile_0(sample):
    wanted = (
        "copy_u64 (operation.18) on tile 0 alone, after layer_norm_f16, held up 1,471 tiles for 834 cycles."
    )
    assert wanted in [loss.sentence for loss in largest_losses(barrier_records(sample))]


def test_a_loss_names_the_logical_tile_and_blames_only_the_uneven_kernel():
    (loss,) = largest_losses(barrier_records(measured_barriers()))
    assert (loss.kernel, loss.tile, loss.held_tiles, loss.held_cycles) == ("copy_u64", 2, 1471, 300)
    assert "tile 2 (physical 64) alone" in loss.sentence


def test_a_superstep_worked_by_hand():
    phase = make_phase((736, 0x80000, 80, 0, [(100, 0x90000)]))  # 100 is done at 110 + 80 + 5
    step = Superstep((work("layer_norm", range(736), 1000), work("copy", [7, 7], 150, 1)), phase)
    (record,) = barriers_report(program_of(step))
    wanted = {"start": 0, "end": 1300, "workCycles": 736_300, "activeTiles": 736}
    assert contains(record, wanted | {"exposedPreparationCycles": 1300, "nextExchangePhase": 2**31})
    assert record["occupancy"] == 736_300 / (1300 * 1472)
    assert record["exchangeOccupancy"] == 160 / (1472 * 195)
    times = {"firstEntry": 0, "lastEntry": 1300, "lastExit": 1300 + 266 + 195, "scheduledEventCycles": 195}
    assert contains(record["exchange"], times | {"lastArrivingTile": fabric.PHYSICAL_ID[7]})
    copies = {"kernel": "copy", "samples": 2, "tiles": 1, "maximumCycles": 150, "start": 1000, "end": 1300}
    assert contains(record["lateTileKernels"][1], copies)

    norm, copy = largest_losses(simulated_barriers(program_of(step, count=3)))
    assert norm.sentence.endswith(
        "and 735 others held up 736 tiles for 1,000 cycles in each of 3 iterations."
    )
    assert copy.sentence.startswith("copy (next, model.py:4) on tile 7")
    assert (norm.cycles, copy.held_cycles) == (1500, 300)


def test_even_work_that_starts_unevenly_is_no_loss_but_the_report_does_not_deny_the_wait(capsys):
    phase = make_phase((736, 0x80000, 2000, 0, [(100, 0x90000)]))
    even = Superstep((work("copy", range(1472), 1000),), phase)
    program = program_of(Superstep((), phase), even)
    _, record = simulated_barriers(program)
    assert record.occupancy < 0.5
    assert record.exchange.arrival_spread_cycles > 1000

    print_barriers(barriers_report(program))
    shown = capsys.readouterr().out
    assert "No tile delays a barrier by having more work than the mean." in shown
    assert "Tiles can still wait there" in shown


@pytest.mark.parametrize("seed", range(5))
def test_sending_and_receiving_at_once_counts_once(seed):
    phase = schedule(random_phase(seed), load_target())
    lands = (
        phase.start[phase.transfer]
        + phase.switch_delays(load_target())
        + fabric.landing_delay(phase.dst_tile)
    )
    spans = [
        *zip(phase.src_tile, phase.start, phase.words, strict=True),
        *zip(phase.dst_tile, lands, phase.words[phase.transfer], strict=True),
    ]
    busy = {(tile, cycle) for tile, start, words in spans for cycle in range(start, start + words)}
    (record,) = simulated_barriers(program_of(Superstep((), phase)))
    assert record.exchange_occupancy == len(busy) / (1472 * record.exchange.scheduled_event_cycles)


def test_our_report_has_the_samples_fields_and_identities(small_program):
    report = small_program.report("barriers")
    assert [x["occupancy"] for x in report] == sorted(x["occupancy"] for x in report)
    assert json.loads(json.dumps(report)) == as_report(barrier_records(report)) == report
    assert all(set(measured_barriers()[0]) <= set(record) for record in report)
    for record in report:
        assert record["workCycles"] == sum(calls["workCycles"] for calls in record["kernels"])
        if exchange := record["exchange"]:
            assert exchange["afterLastArrivalCycles"] == 266 + exchange["scheduledEventCycles"]


def test_the_parts_and_the_shares_add_up_to_the_programs_cycles(small_program):
    records = simulated_barriers(small_program._executable)
    assert Counter(record.iterations for record in records)[3] > 3
    assert split(records).cycles == small_program.cycles
    summary = small_program.report("summary")
    parts = (summary[f"{part}_cycles"] for part in ("compute", "exchange", "sync"))
    assert along_critical_path(records) == Parts(*parts)
    for record in records:
        assert sum((share.parts for share in shares(record)), Parts()) == record.total


def test_the_overlap_is_the_last_tiles_work_during_the_exchange_before(capsys):
    phase = make_phase((736, 0x80000, 2000, 0, [(100, 0x90000)]))
    exits = phase.row_ends(load_target())
    head_start = int(exits.max() - exits[7])
    tail = Superstep((work("copy", [100], 50),))  # its tile is the last until the loop's work is added
    body = Superstep((work("copy", [7], 5000),), phase)
    program = only_timing([Superstep((), phase), tail, Loop(3, (body,))], (("norm", ""),))
    records = simulated_barriers(program)
    assert head_start > 1000
    assert [record.overlap_cycles for record in records] == [head_start, 0, 2 * head_start]
    assert along_critical_path(records).compute == timing(program).compute_cycles == 15_000

    print_barriers(as_report(records))
    assert "so it has 15,000 compute" in capsys.readouterr().out


def test_work_at_the_end_of_a_section_is_counted_once():
    phase = make_phase((736, 0x80000, 80, 0, [(100, 0x90000)]))
    tail, body = Superstep((work("copy", [7], 4000),)), Superstep((work("copy", [7], 100, 1),), phase)
    program = only_timing([tail, Loop(3, (body,))], (("norm", ""), ("next", "")))
    before, inside = simulated_barriers(program)
    assert (before.total.compute, inside.outer_loop.iterations) == (4000, 3)
    assert 100 <= inside.total.compute <= 300
    assert sum(loss.cycles for loss in largest_losses([before, inside])) <= inside.total.compute
