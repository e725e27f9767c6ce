import numpy as np
import pytest
from profiled import scattered_words
from support import make_phase, random_phase

from tilewright.exchange import schedule
from tilewright.exchange.staging import stage
from tilewright.program.checker import check_phase
from tilewright.reports.staging import MODES, overall_verdict, phase_staging_report
from tilewright.target import load_target

TARGET = load_target(tiles=12)
OUTBOX, INBOX = 0xB0000, 0xC8000


def exchange(memory, phase):
    phase = schedule(phase, TARGET)
    check_phase(phase, TARGET)
    for receiver in np.argsort(phase.start[phase.transfer], kind="stable"):
        t = phase.transfer[receiver]
        sent = memory[phase.src_tile[t], phase.src_addr[t] :][: 4 * phase.words[t]]
        memory[phase.dst_tile[receiver], phase.dst_addr[receiver] :][: len(sent)] = sent


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(25))
def test_staging_leaves_the_same_bytes_even_where_transfers_forward(seed, mode):
    phase, wanted = (
        random_phase(seed, tiles=12),
        np.random.default_rng(seed).integers(256, size=(12, 0xE8000), dtype=np.uint8),
    )
    got, staged = wanted.copy(), stage(phase, TARGET, *MODES[mode])
    exchange(wanted, phase)
    for tile, address, offset, size in staged.gathers:
        got[tile, OUTBOX + offset :][:size] = got[tile, address:][:size]
    exchange(got, staged.placed(np.full(12, OUTBOX), np.full(12, INBOX)))
    for tile, address, offset, size in staged.scatters:
        got[tile, address:][:size] = got[tile, INBOX + offset :][:size]
    assert np.array_equal(got[:, :OUTBOX], wanted[:, :OUTBOX])


def test_the_report_for_a_column_that_is_sent_to_two_tiles():
    """Forty fragments of 32 bytes, strided at the sender and end to end at the receivers."""
    phase = make_phase(
        *((0, 0x80000 + 256 * i, 8, 0, [(1, 0x90000 + 32 * i), (2, 0xA0000 + 32 * i)]) for i in range(40))
    )
    records = phase_staging_report(phase, "column", TARGET)
    fields = [
        "mode",
        "transfers",
        "receive_fragments",
        "combined_staging_max_bytes",
        "local_copy_runs",
        "affine_copy_loops",
        "copy_cycles_floor",
    ]
    assert [[record[field] for field in fields] for record in records] == [
        ["original", 40, 80, 0, 0, 0, 0],
        ["source", 1, 2, 1280, 40, 1, 160],
        ["destination", 40, 80, 1280, 2, 2, 160],
        ["both", 1, 2, 1280, 42, 3, 320],
    ]
    assert {(record["transmitted_bytes"], record["received_bytes"]) for record in records} == {(1280, 2560)}
    assert records[1]["copy_cycles"] == 294 + 6 * 7 * 14
    assert records[1]["scheduled_row_max_bytes"] < records[0]["scheduled_row_max_bytes"] / 5
    assert records[0]["verdict"].startswith("keep: staging source would save")
    assert overall_verdict(records) == "Staging would not pay: it saves cycles in no exchange."


def test_staging_saves_cycles_where_single_words_are_scattered():
    records = phase_staging_report(scattered_words(), "words", TARGET)
    cycles = {record["mode"]: record["total_cycles"] for record in records}
    saved = cycles["original"] - min(cycles.values())
    assert saved > 0
    assert records[0]["verdict"] == f"stage {min(cycles, key=cycles.get)}: saves {saved:,} cycles"
    in_a_loop = [record | {"iterations": 3} for record in records]
    assert overall_verdict(in_a_loop).endswith(
        f"in 1 of 1 exchanges, and save {3 * saved:,} cycles of the run."
    )


def test_scratch_that_does_not_fit_is_said_so():
    phase = make_phase(*((0, 0x68000 + 16000 * i, 4000, 0, [(1, 0x68000 + 16000 * i)]) for i in range(30)))
    assert [record["replay_address_ranges_valid"] for record in phase_staging_report(phase, "", TARGET)] == [
        True,
        False,
        False,
        False,
    ]


def test_a_programs_report_has_its_own_schedules_most_fragmented_first(small_program):
    originals = small_program.report("staging")[::4]
    steps = [step for _, step in small_program._executable.supersteps()]
    assert len(originals) == sum(bool(step.exchange) for step in steps)
    assert originals == sorted(originals, key=lambda record: -record["maximum_endpoint_fragments"])
    for record in originals:
        assert record["scheduled_horizon_cycles"] == steps[record["phase"]].exchange.row_ends(TARGET).max()
