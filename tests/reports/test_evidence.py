import numpy as np
import pytest
from support import batch_of, make_phase, only_timing

import tilewright as tw
from tilewright.kernels import KERNELS
from tilewright.program import Loop, Superstep
from tilewright.program.timeline import timing
from tilewright.reports.evidence import PATTERNS, compute_shares, untried_exchanges

OWN, BURST, WIDE = PATTERNS


def gelus(sizes, cycles):
    calls = KERNELS["gelu"].table(np.arange(len(sizes)), size=np.array(sizes))
    calls["cycles"] = cycles
    return batch_of("gelu", calls)


def test_only_the_critical_tiles_calls_count_and_a_loops_count_each_time():
    """GELU was timed on 16 to 2,208 elements."""
    exchange = make_phase((0, 0x70000, 4, 99, [(9, 0x90000)]))
    timed = Superstep((gelus([2208, 9999], [1000, 1]),), exchange)
    untimed = Superstep((gelus([16, 2209], [1, 1000]),), exchange)
    program = only_timing([Loop(3, (timed,)), untimed])
    assert timing(program).compute_cycles == 4000
    assert compute_shares(program, 4000) == {"within_timed_sizes": 0.75, "machine_code_share": 0}


def test_machine_code_was_never_timed_on_a_card(nested_program):
    summary = nested_program.report("summary")
    assert summary["machine_code_share"] == (1 if summary["evidence"]["emulated"] else 0)
    assert summary["within_timed_sizes"] <= summary["evidence"]["measured"]


def receives(count, words, gap=0):
    return [(0, 0x70000, words, 99 + i * (words + gap), [(1, 0x90000 + 64 * i)]) for i in range(count)]


@pytest.mark.parametrize(
    ("transfers", "patterns"),
    [
        ([(0, 0x70000, 512, 99, [(0, 0x90000), (1, 0x90000)])], []),
        ([(0, 0x70000, 513, 99, [(0, 0x90000), (1, 0x90000)])], [OWN]),
        ([(0, 0x70000, 999, 99, [(tile, 0x90000) for tile in range(1, 92)])], []),
        ([(0, 0x70000, 999, 99, [(tile, 0x90000) for tile in range(1, 93)])], [WIDE]),
        (receives(16, 8), []),
        (receives(17, 8), [BURST]),
        (receives(17, 9), []),
        (receives(17, 8, gap=1), []),
    ],
)
def test_a_pattern_is_named_just_beyond_what_is_known(transfers, patterns):
    program = only_timing([Superstep((), make_phase(*transfers))])
    assert untried_exchanges(program) == [{"pattern": pattern, "share": 1} for pattern in patterns]


def test_weight_bytes_are_the_constants_on_all_tiles():
    program = tw.compile("gemm", dims={"m": 4, "k": 32, "n": 64}, tiles=1)
    assert program.report("summary")["weight_bytes"] == 32 * 64 * 2
