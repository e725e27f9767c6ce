import numpy as np
import pytest
from support import make_phase, random_phase, shared_tool

import tilewright as tw
from tilewright.exchange import schedule
from tilewright.program.checker import check_phase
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


def test_forwarding_in_a_circle_is_refused():
    phase = make_phase((0, 0x80000, 8, 0, [(1, 0x80000)]), (1, 0x80000, 8, 0, [(0, 0x80000)]))
    with pytest.raises(tw.InputError, match="circle"):
        schedule(phase, TARGET)
