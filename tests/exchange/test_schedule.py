import csv

import numpy as np
import pytest
from support import make_phase, normal, random_phase, shared, shared_tool, small_network

import tilewright as tw
from tilewright.exchange import lower_bound, schedule
from tilewright.program.checker import check_phase
from tilewright.program.phase_file import read_phase
from tilewright.target import load_target

TARGET = load_target()


def words_moved(phase):
    sources = zip(
        phase.src_tile[phase.transfer],
        phase.src_addr[phase.transfer],
        phase.words[phase.transfer],
        strict=True,
    )
    return sorted(
        (tile, at + 4 * i, source, start + 4 * i)
        for (source, start, words), tile, at in zip(
            sources, phase.dst_tile.tolist(), phase.dst_addr.tolist(), strict=True
        )
        for i in range(words)
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_phase_gets_a_legal_schedule_that_moves_the_same_words(seed):
    phase = random_phase(seed)
    scheduled = schedule(phase, TARGET)
    check_phase(scheduled, TARGET)
    assert words_moved(scheduled) == words_moved(phase)


def test_our_checker_and_an_independent_one_agree_on_disturbed_schedules():
    judge, verdicts = shared_tool("check_exchange").judge, set()
    for seed in range(300):
        phase, rng = schedule(random_phase(seed), TARGET), np.random.default_rng(seed)
        phase = phase.starting(
            phase.start + rng.integers(-9, 9, len(phase.start)) * (rng.random(len(phase.start)) < 0.1)
        )
        try:
            check_phase(phase, TARGET)
            ours = []
        except tw.CheckError as error:
            ours = [str(error)[:2]]
        assert ours == judge(phase.arrays).broken[:1]
        verdicts.update(ours or ["legal"])
    assert verdicts >= {"legal", "R1", "R2", "R3", "R4", "R5"}


@pytest.mark.parametrize("words", [*range(15, 32), 52, 60, 96, 104, 4148, 4149, 9000])
def test_transfers_that_are_illegal_at_every_start_are_split(words):
    phase = make_phase((0, 0x70000, words, 0, [(tile, 0x90000) for tile in range(46)]))
    scheduled = schedule(phase, TARGET)
    check_phase(scheduled, TARGET)
    assert scheduled.words.sum() == words


def test_an_all_to_all_runs_at_the_fabrics_limit():
    pairs = [(s, d) for s in range(16) for d in range(16) if s != d]
    phase = make_phase(*((s, 0x80000 + 1024 * d, 256, 0, [(d, 0x90000 + 1024 * s)]) for s, d in pairs))
    assert schedule(phase, TARGET).row_ends(TARGET).max() <= 1.02 * (15 * 256 + 170)


@pytest.mark.parametrize("seed", range(3))
def test_tiles_that_cannot_send_while_they_receive_take_at_most_three_turns(seed):
    """Source and destination share an element (R4), and a ring of odd length cannot do with two turns."""
    pairs = enumerate(np.random.default_rng(seed).permutation(TARGET.tiles).tolist())
    phase = make_phase(*((s, 0x80000, 1024, 0, [(d, 0x81000)]) for s, d in pairs if s != d))
    scheduled = schedule(phase, TARGET)
    check_phase(scheduled, TARGET)
    assert scheduled.row_ends(TARGET).max() <= 3150


def test_forwarding_in_a_circle_is_refused():
    phase = make_phase((0, 0x80000, 8, 0, [(1, 0x80000)]), (1, 0x80000, 8, 0, [(0, 0x80000)]))
    with pytest.raises(tw.InputError, match="circle"):
        schedule(phase, TARGET)


def test_real_phases_are_scheduled_as_well_as_the_best_known():
    judge, ratios = shared_tool("check_exchange").judge, []
    with shared("data/exchanges/index.csv").open() as index:
        for row in csv.DictReader(index):
            phase = schedule(read_phase(shared(f"data/exchanges/{row['name']}.npz"), timed=False)[0], TARGET)
            verdict, best = (
                judge(phase.arrays),
                min(int(row[x]) for x in ("ipu_stack_cycles", "greedy_cycles") if row[x]),
            )
            assert (verdict.broken, verdict.bound) == ([], lower_bound(phase, TARGET))
            assert verdict.cycles <= max(1.02 * best, best + 25), row["name"]
            ratios.append(verdict.cycles / (verdict.bound + 170))
    assert np.exp(np.log(ratios).mean()) <= 1.06


def one_at_a_time(phase):
    return np.cumsum(phase["words"] + 300) - phase["words"]


def test_a_researchers_scheduler_changes_the_cycles_and_not_the_answer(small_program):
    theirs = tw.compile(small_network(), precision="fp8", tiles=12, exchange_scheduler=one_at_a_time)
    assert theirs.cycles > 2 * small_program.cycles
    np.testing.assert_array_equal(theirs(normal(37, 48)), small_program(normal(37, 48)))


@pytest.mark.parametrize(
    ("scheduler", "error", "cause"),
    [
        (lambda phase: np.full(len(phase["words"]), 200), tw.CheckError, "R[23]"),
        (lambda phase: [0.5], tw.InputError, "one for each transfer"),
    ],
)
def test_a_researchers_scheduler_is_judged_like_ours(scheduler, error, cause):
    with pytest.raises(error, match=cause):
        tw.compile(small_network(), tiles=12, exchange_scheduler=scheduler)
