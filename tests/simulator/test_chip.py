"""The answer comes from tile memory: tamper with the Program, and it changes."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_close, normal, small_network, with_entry

import tilewright as tw
from tilewright.program.regions import map_leaves
from tilewright.simulator import Chip

X = normal(37, 48)


def answer(executable):
    return Chip(executable).run([X])[0][0]


def tampered(executable, change):
    """The Program with one exchange changed, for each exchange in turn."""
    for _, victim in executable.supersteps():
        if victim.exchange:
            swap = {victim: replace(victim, exchange=change(victim.exchange))}
            body = map_leaves(executable.entry.body, lambda step, swap=swap: swap.get(step, step))
            yield with_entry(executable, body=body)


def dropped(phase):
    kept = phase.transfer != 0
    return replace(
        phase, transfer=phase.transfer[kept], dst_tile=phase.dst_tile[kept], dst_addr=phase.dst_addr[kept]
    )


def shifted(phase):
    return replace(phase, src_addr=phase.src_addr + 4 * (np.arange(len(phase.words)) == 0))


@pytest.mark.parametrize("change", [dropped, shifted])
def test_one_wrong_transfer_in_any_exchange_changes_the_answer(small_program, change):
    right = answer(small_program._executable)
    answers = [answer(program) for program in tampered(small_program._executable, change)]
    assert len(answers) > 5
    assert not any(np.array_equal(wrong, right) for wrong in answers)


def test_memory_that_nothing_has_written_is_nan(small_program):
    untouched = Chip(small_program._executable).memory[:, :1024]
    assert np.isnan(untouched.view(np.float16)).all()
    assert np.isnan(untouched.view(np.float32)).all()


def test_a_loaded_chip_is_right_for_one_input_after_another(small_program):
    first = small_program(X)
    for x in (normal(37, 48, seed=1), np.full_like(X, np.nan), normal(37, 48, seed=2)):
        got = small_program(x)
        if np.isfinite(x).all():
            assert_close(got, small_network().evaluate(x)[0], "fp8")
    np.testing.assert_array_equal(small_program(X), first)


def test_clipping_is_counted_and_names_its_operation():
    g = tw.Graph()
    with g.named("square"):
        x = g.input("x", (4,))
        g.output(g.map("mul", x, x))
    with pytest.warns(tw.SaturationWarning, match=r"square \(test_chip.py:\d+\) clipped 2 values"):
        result = tw.compile(g, precision="f16", tiles=1).run(np.array([1.0, 300, -400, 2]))
    assert (result.outputs[0].tolist(), result.saturated) == ([1, 65504, 65504, 4], 2)
