"""Plans with state, several entry points and loops in loops, judged before they are lowered."""

import numpy as np
import pytest
from support import normal

import tilewright as tw
from tilewright.graph.builder import finish
from tilewright.graph.module import Module
from tilewright.graph.passes import simplify
from tilewright.pipeline import Passes, search
from tilewright.planner.capacity import first_limits
from tilewright.planner.choices import Choices
from tilewright.planner.plan import Compute, nested
from tilewright.target import load_target


def plan_of(tiles=16, **graphs):
    module = Module.of({name: (simplify(finish(g)[0]), ()) for name, g in graphs.items()})
    return search(module, Passes(), first_limits(module, load_target("c600", tiles), 1, Choices())).plan


def residents(plan):
    tensors = {x.storage for step in plan.walk() for x in step.operands}
    return [x for x in tensors if x.contents and not x.mutable]


def kernels(plan):
    return [step.kernel.name for step in plan.walk() if isinstance(step, Compute)]


def appending(rows, in_a_loop):
    """Looks a row of the table up, and then writes one."""
    g = tw.Graph()
    table = g.state("table", np.zeros((rows, 64), np.float32))
    row, position = g.input("row", (1, 64)), g.input("position", (1,), "i32")

    def append(_, table):
        return g.update(table, position, row)

    g.output(g.gather(table, position, 0))
    g.update_state(table, g.repeat(3, append, [table])[0] if in_a_loop else append(0, table))
    return g


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_write_to_state_costs_what_it_writes(in_a_loop):
    small, large = (plan_of(64, main=appending(rows, in_a_loop)) for rows in (256, 4096))
    assert "write_in_place_f32" in kernels(large)
    assert large.estimated_cycles < 1.15 * small.estimated_cycles


def test_entry_points_share_one_copy_of_a_weight():
    weights, graphs = normal(256, 192), {}
    for name, rows in (("many", 128), ("one", 1)):
        g = graphs[name] = tw.Graph()
        g.output(g.matmul(g.input("x", (rows, 256)), g.constant(weights)))
    assert len(residents(plan_of(**graphs))) == 1


def nest(depth):
    g = tw.Graph()

    def level(x, weights):
        if len(weights.shape) == 2:
            return g.map("tanh", g.matmul(x, weights))
        return g.repeat(2, lambda _, x, inner: level(x, inner), [x], [weights])[0]

    g.output(level(g.input("x", (24, 32)), g.constant(normal(*[2] * depth, 32, 32))))
    return g


def test_weights_that_nested_loops_slice_are_stored_once_in_order():
    plan = plan_of(main=nest(3))
    (weights,) = residents(plan)
    np.testing.assert_array_equal(
        np.concatenate(weights.contents.weights.layers), normal(2, 2, 2, 32, 32).ravel()
    )
    assert {counts for step, counts in nested(plan.steps) if "matmul" in str(step)} == {(2, 2, 2)}


def test_the_search_does_not_double_with_each_level_of_loops():
    shallow, deep = (plan_of(main=nest(depth)).outcome.tried for depth in (1, 6))
    assert deep < 6 * shallow
