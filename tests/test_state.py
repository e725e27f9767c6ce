"""State stays on the chip from run to run, and entry points share it and their weights."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import assert_close, kernels_of, normal

import tilewright as tw
from tilewright.graph.builder import finish
from tilewright.program import Role
from tilewright.program.checker import check
from tilewright.reports.barriers import simulated_barriers
from tilewright.reports.tables import export_tables
from tilewright.simulator import Chip


def appender(rows, width=64):
    """Writes a row at a counter, and returns the row before it."""
    g = tw.Graph()
    table, count = g.state("table", np.zeros((rows, width), np.float32)), g.state("count", np.int32(1))
    written = g.update(table, count, g.input("row", (1, width)))
    g.update_state(table, written)
    g.update_state(count, g.map("add", count, 1))
    g.output(g.gather(written, g.map("sub", count, 1)))
    return g


def accumulator():
    g = tw.Graph()
    total = g.state("total", np.ones(40, np.float32))
    g.update_state(total, g.map("add", total, g.input("x", (40,))))
    g.output(total)  # as it was before this run
    return g


@pytest.fixture(scope="module")
def appending():
    return tw.compile(appender(32), tiles=8)


def test_appended_rows_are_there_in_the_next_run_until_a_reset(appending):
    rows = normal(3, 1, 64)
    for _ in range(2):
        appending.reset()
        got = [appending(row) for row in rows]
        np.testing.assert_array_equal(got, [np.zeros(64), rows[0, 0], rows[1, 0]])


@pytest.mark.parametrize("tiles", [16, 1472])
def test_a_write_at_a_position_costs_what_it_writes(tiles):
    short, long = (tw.compile(appender(rows), tiles=tiles) for rows in (256, 4096))
    assert "write_in_place_f32" in kernels_of(long)
    assert long.cycles == pytest.approx(short.cycles, rel=0.1)


def test_each_write_beyond_the_table_is_reported_with_its_position():
    program = tw.compile(appender(2), tiles=2)
    program(normal(1, 64))
    for position in (2, 3):
        with pytest.warns(tw.SaturationWarning) as caught:
            program(normal(1, 64))
        assert any(f"wrote to position {position} of an axis of size 2" in str(x.message) for x in caught)


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_an_output_may_be_the_old_value_of_a_state(precision):
    program, x = tw.compile(accumulator(), tiles=3, precision=precision), np.full(40, 2, np.float32)
    assert [program(x)[0] for _ in range(3)] == [1, 3, 5]


def test_two_states_may_swap_and_one_may_never_change():
    g = tw.Graph()
    a, b, fixed = (
        g.state(name, np.full((6, 5), i, np.float32)) for i, name in enumerate(("a", "b", "fixed"))
    )
    g.update_state(a, b)
    g.update_state(b, a)
    g.output(g.map("add", a, fixed))
    program = tw.compile(g, tiles=2)
    assert [program()[0, 0] for _ in range(3)] == [2, 3, 2]


def test_a_table_that_is_read_after_its_write_keeps_its_old_rows():
    g = tw.Graph()
    table = g.state("table", normal(16, 8))
    written = g.update(table, g.input("at", (), "i32"), g.input("row", (1, 8)))
    g.output(g.map("sub", written, table))
    g.update_state(table, written)
    program, row = tw.compile(g, tiles=2), normal(1, 8)
    np.testing.assert_array_equal(program(np.int32(3), row)[3], row[0] - normal(16, 8)[3])
    assert not program(np.int32(3), row).any()


def test_a_copy_goes_on_from_the_state_and_a_saved_program_starts_anew(tmp_path):
    program, x = tw.compile(accumulator(), tiles=2), np.ones(40, np.float32)
    program(x)
    program.save(tmp_path / "sum.twp")
    assert program.report("accuracy", x)["precisions"]["model"]["cosine"] == pytest.approx(1)
    assert [copy.copy(program)(x)[0], copy.copy(program)(x)[0], program(x)[0]] == [2, 2, 2]
    loaded = tw.load(tmp_path / "sum.twp")
    assert [loaded(x)[0], pickle.loads(pickle.dumps(loaded))(x)[0]] == [1, 2]


def test_state_that_an_interrupted_run_left_is_not_used(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    program, x = tw.compile(accumulator(), tiles=2), np.ones(40, np.float32)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Chip, "read", interrupt)
        program(x)
    with pytest.raises(tw.Error, match=r"call reset\(\)"):
        program(x)
    program.reset()
    assert program(x)[0] == 1


def test_the_checker_holds_a_write_in_place_to_its_table(appending):
    program = copy.deepcopy(appending._executable)
    batches = [batch for _, step in program.supersteps() for batch in step.batches]
    next(x for x in batches if x.kernel.name == "write_in_place_f32").calls["address"][0, 3] += 8
    with pytest.raises(tw.CheckError, match="does not change its table in place"):
        check(program)


def test_the_checker_refuses_a_write_in_place_to_weights(appending):
    residents = appending._executable.residents.copy()
    residents["role"] = Role.CONSTANT
    with pytest.raises(tw.CheckError, match="writes to a constant"):
        check(replace(appending._executable, residents=residents))


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda g, s: g.state("s", 1.0), "already a state named"),
        (lambda g, s: g.update_state(g.input("x", (2,)), s), "x is not a state"),
        (lambda g, s: g.update_state(s, g.reshape(s, (1, 2))), "cannot become"),
        (lambda g, s: [g.update_state(s, s) for _ in range(2)], "already been updated"),
        (lambda g, s: g.repeat(2, lambda _, x: g.update_state(s, x), [s]), "within a loop"),
    ],
)
def test_misused_state_is_refused(misuse, cause):
    g = tw.Graph()
    with pytest.raises(tw.InputError, match=cause):
        misuse(g, g.state("s", np.zeros(2, np.float32)))


WEIGHTS = normal(3, 128, 128, scale=0.1)


def layers(rows):
    """Adds the mean of three layers' result to a total, and returns that."""
    g = tw.Graph()
    total, stack = g.state("total", np.zeros(128, np.float32)), g.constant(WEIGHTS.copy(), "w")
    (x,) = g.repeat(3, lambda _, x, w: g.map("tanh", g.matmul(x, w)), [g.input("x", (rows, 128))], [stack])
    following = g.map("add", total, g.reduce("mean", x, 0))
    g.update_state(total, following)
    g.output(following)
    return g


@pytest.fixture(scope="module")
def two_entries():
    return tw.compile({"many": layers(48), "one": layers(1)}, precision="f16", tiles=8)


def test_entry_points_share_their_state_also_when_saved(two_entries, tmp_path):
    two_entries.save(tmp_path / "two.twp")
    many, one = normal(48, 128), normal(1, 128)
    (first,), (second,) = layers(48).evaluate(many), layers(1).evaluate(one)
    for program in (two_entries, tw.load(tmp_path / "two.twp")):
        assert program.entries == ("many", "one")
        program.entry("one").reset()
        assert_close(program(many), first, "f16")
        assert_close(program.entry("one")(one), first + second, "f16")
        assert_close(program.entry("many")(many), 2 * first + second, "f16")
        assert program.entry("one").cycles < program.cycles


def test_entry_points_share_one_copy_of_their_weights(two_entries):
    assert len(two_entries._executable.image) < 1.2 * WEIGHTS.size * 2


def test_each_entry_point_has_its_own_reports(two_entries, tmp_path):
    for name in two_entries.entries:
        entry = two_entries.entry(name)
        totals = [record.total.cycles for record in simulated_barriers(entry._executable)]
        assert sum(totals) == entry.cycles
        assert all(entry.report(report) for report in ("memory", "costs", "accuracy", "opportunities"))
        export_tables(entry._executable, tmp_path / name)


@pytest.mark.parametrize(
    ("models", "inputs", "cause"),
    [
        ({"a/b": accumulator()}, None, "must be a Python identifier"),
        ({"a": accumulator()}, (1,), "must be a dict"),
        ({"a": accumulator()}, {"b": ()}, "the entry points are: a"),
        ({"a": accumulator(), "b": layers(1)}, None, "the state total is f32.40. in one entry point"),
    ],
)
def test_entry_points_that_do_not_agree_are_refused(models, inputs, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.compile(models, inputs, tiles=2)


def test_an_unknown_entry_point_is_refused(two_entries):
    with pytest.raises(tw.InputError, match="it has: many, one"):
        two_entries.entry("few")


def test_the_caches_of_rolled_layers_become_one_stack_that_is_written_in_place():
    def model(rows):
        g = tw.Graph()
        x, position = g.input("x", (1, 32)), g.input("position", (), "i32")
        for layer in range(3):
            cache = g.state(f"cache.{layer}", np.zeros((rows, 32), np.float32))
            written = g.update(
                cache, position, g.matmul(x, g.constant(normal(32, 32, seed=layer, scale=0.2)))
            )
            g.update_state(cache, written)
            x = g.map("add", g.reshape(g.gather(written, g.map("sub", position, 1)), (1, 32)), x)
        g.output(x)
        return g

    short, long = (tw.compile(model(rows), tiles=4) for rows in (64, 2048))
    assert kernels_of(long).count("write_in_place_f32") == 1
    assert long.cycles == pytest.approx(short.cycles, rel=0.1)
    block = finish(model(2048))[0]
    state = [x.initial for x in block.state]
    for position in (1, 2, 3):
        inputs = normal(1, 32, seed=position), np.int32(position)
        wanted, *state = block.evaluate(*inputs, *state)
        assert_close(long(*inputs), wanted)
