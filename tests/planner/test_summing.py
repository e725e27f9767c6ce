"""With the kernels in assembly, a sum of partials does the additions that follow it."""

import numpy as np
import pytest
from support import kernels_of, normal, run_and_compare

import tilewright as tw

ROWS, INNER, COLUMNS = 16, 4096, 16
"""So long an inner axis is always cut."""


def product(g):
    return g.matmul(g.input("x", (ROWS, INNER)), g.constant(normal(INNER, COLUMNS, scale=0.02)))


def sums_of(g, *inputs, kernels="assembly"):
    program = run_and_compare(g, [normal(ROWS, INNER), *inputs], "f16", tiles=4, kernels=kernels)
    return [name for name in kernels_of(program) if "sum_partials" in name or "add" in name]


@pytest.mark.parametrize(
    ("additions", "expected"), [(1, ["asm_sum_partials+add"]), (2, ["asm_sum_partials+add+add"])]
)
def test_a_bias_and_a_residual_are_added_in_the_same_call(additions, expected):
    g = tw.Graph()
    result = g.map("add", product(g), g.constant(normal(ROWS, COLUMNS)))
    residuals = [normal(ROWS, COLUMNS, seed=1)][: additions - 1]
    for residual in residuals:
        result = g.map("add", g.input("residual", residual.shape), result)
    g.output(result)
    assert sums_of(g, *residuals) == expected
    assert sums_of(g, *residuals, kernels="published")[0] == "sum_partials"


def test_a_sum_that_something_else_reads_is_kept():
    g = tw.Graph()
    total = product(g)
    g.output(g.map("add", total, g.constant(normal(ROWS, COLUMNS))))
    g.output(total)
    assert sums_of(g) == ["asm_sum_partials", "asm_add"]


def test_a_mask_that_is_added_to_a_sum_is_no_overflow():
    g = tw.Graph()
    mask = np.where(np.tri(ROWS, COLUMNS, dtype=bool), 0, -1e9).astype(np.float32)
    scores = g.matmul(g.input("x", (ROWS, INNER)), g.constant(normal(INNER, COLUMNS, scale=0.3)))
    g.output(g.softmax(g.map("add", scores, g.constant(mask))))
    program = tw.compile(g, precision="f16", tiles=4, kernels="assembly")
    assert any("sum_partials" in name for name in kernels_of(program))
    assert not np.triu(program(normal(ROWS, INNER)), 1).any()  # A SaturationWarning would fail the test.
