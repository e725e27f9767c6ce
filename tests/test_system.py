"""Programs for several chips, from Graphs and wirings that are written by hand."""

import copy
import csv
import io
import json
import pickle
import zipfile
from dataclasses import replace
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest
from command_line import tilewright
from linked import compile_chips, link, vector
from saved_programs import rewrite
from support import assert_close, normal, shared_tool

import tilewright as tw
from tilewright.program.checker import check_links, check_system
from tilewright.program.system import LinkPhase
from tilewright.program.timeline import stretches
from tilewright.program.wiring import Message, Place, Wiring
from tilewright.simulator.machine import Machine
from tilewright.simulator.stepper import LocalSteppers

ROWS, WIDTH = 24, 64
BYTES = 4 * ROWS * WIDTH
X = normal(ROWS, WIDTH)


def weights(g, layer, rows=slice(None)):
    return g.constant(normal(WIDTH, WIDTH, seed=layer, scale=0.15)[rows], "w")


def whole_model(layers):
    g = tw.Graph()
    x = g.input("x", (ROWS, WIDTH))
    for layer in range(layers):
        x = g.map("tanh", g.matmul(x, weights(g, layer)))
    g.output(x, "y")
    return g


def stage(number, count):
    g = tw.Graph()
    if number:
        x = g.reshape(link(g, [], [vector(ROWS * WIDTH)])[0], (ROWS, WIDTH))
    else:
        x = g.input("x", (ROWS, WIDTH))
    x = g.map("tanh", g.matmul(x, weights(g, number)))
    if number < count - 1:
        link(g, [x])
    else:
        g.output(x, "y")
    return g


def pipeline_of(count):
    phases = tuple((Message(chip, 0, 0, chip + 1, 0, 0, BYTES),) for chip in range(count - 1))
    orders = tuple(tuple(x for x in (chip - 1, chip) if 0 <= x < count - 1) for chip in range(count))
    wiring = Wiring("main", phases, orders, ((Place(0, 0),),), (Place(count - 1, 0),))
    chips = [{"main": stage(number, count)} for number in range(count)]
    return compile_chips({"main": whole_model(count)}, chips, [wiring], tiles=5)


@pytest.fixture(scope="module")
def pipeline():
    return pipeline_of(4)


@pytest.fixture(scope="module")
def all_reduced():
    """Four chips, each with a quarter of the rows of three layers' weights. One phase serves every layer."""
    share, chips = WIDTH // 4, []
    for chip in range(4):
        g = tw.Graph()
        x, own = g.input("x", (ROWS, WIDTH)), slice(chip * share, (chip + 1) * share)
        for layer in range(3):
            picked = g.matmul(x, g.constant(np.eye(WIDTH, dtype=np.float32)[:, own], "pick"))
            (parts,) = link(g, [g.matmul(picked, weights(g, layer, own))], [vector(4 * ROWS * WIDTH)])
            by_element = g.transpose(g.reshape(parts, (4, ROWS, WIDTH)), (1, 2, 0))
            x = g.map("tanh", g.reshape(g.reduce("sum", by_element), (ROWS, WIDTH)))
        g.output(x, "y")
        chips.append({"main": g})
    phase = tuple(Message(a, 0, 0, b, 0, a * BYTES, BYTES) for a, b in product(range(4), repeat=2))
    places = tuple(Place(chip, 0) for chip in range(4))
    wiring = Wiring("main", (phase,), ((0, 0, 0),) * 4, (places,), (places[2],))
    return compile_chips({"main": whole_model(3)}, chips, [wiring], tiles=7, target="bow")


@pytest.fixture
def counter():
    """Chip 1 adds what chip 0 sends to its state. Chip 0 lacks the entry point that reads the state."""

    def adding(g, x):
        total = g.state("total", np.zeros(16, np.float16))
        g.update_state(total, g.map("add", total, x))
        return g

    def reading():
        g = tw.Graph()
        g.output(g.state("total", np.zeros(16, np.float16)), "total")
        return g

    whole, first, second = tw.Graph(), tw.Graph(), tw.Graph()
    link(first, [first.input("x", (16,), "f16")])
    chips = [
        {"add": first},
        {"add": adding(second, link(second, [], [vector(16, "f16")])[0]), "read": reading()},
    ]
    wirings = [
        Wiring("add", ((Message(0, 0, 0, 1, 0, 0, 32),),), ((0,), (0,)), ((Place(0, 0),),), ()),
        Wiring("read", (), ((), ()), (), (Place(1, 0),)),
    ]
    return compile_chips(
        {"add": adding(whole, whole.input("x", (16,), "f16")), "read": reading()}, chips, wirings
    )


def test_a_pipeline_gives_the_whole_models_answer(pipeline):
    assert_close(pipeline(X), whole_model(4).evaluate(X)[0])
    assert pipeline.report("accuracy")["outputs"][0]["cosine"] > 0.99999


def test_an_all_reduce_in_a_loop_is_right_and_stored_once(all_reduced):
    assert_close(all_reduced(x=X), whole_model(3).evaluate(X)[0])
    system = all_reduced._tables
    assert all(chip.numbering.loops for chip in system.chips)
    assert (len(system.entry.meetings), len(system.entry.phases)) == (3, 1)


@pytest.mark.parametrize("seed", range(4))
def test_any_shuffle_of_units_arrives(seed):
    """Two chips offer one value twice, and each gets its bytes in messages of random lengths."""
    rng, size, chips = np.random.default_rng(seed), 8 * 90, []
    for _ in range(2):
        g = tw.Graph()
        x = g.input("x", (size,), "i32")
        g.output(link(g, [x, x], [vector(size, "i32")])[0])
        chips.append({"main": g})
    whole = tw.Graph()
    for name in "ab":
        whole.output(whole.input(name, (size,), "i32"))
    given, wanted, messages = np.arange(2 * size, dtype=np.int32).reshape(2, size), [[], []], []
    for chip in range(2):
        for start, stop in pairwise(np.unique([0, size, *8 * rng.integers(90, size=12)]).tolist()):
            source, sent = rng.integers(2, size=2).tolist()
            first = 8 * int(rng.integers((size - stop + start) // 8 + 1))
            messages.append(Message(source, sent, 4 * first, chip, 0, 4 * start, 4 * (stop - start)))
            wanted[chip] += given[source, first : first + stop - start].tolist()
    places = Place(0, 0), Place(1, 0)
    wiring = Wiring("main", (tuple(messages),), ((0,), (0,)), tuple((x,) for x in places), places)
    np.testing.assert_array_equal(compile_chips({"main": whole}, chips, [wiring], tiles=7)(*given), wanted)


# Time


def by_the_rule(target, edge_bytes, context_bytes, hops=1):
    latency = (3 + 0.25 * (hops - 1)) * 1e-6 * target.clock_hz
    return target.barrier + latency + max(edge_bytes / 26.5e9 * target.clock_hz, context_bytes / 3.2)


def test_a_pipelines_time_is_its_stages_and_its_links(pipeline):
    system, summary = pipeline._tables, pipeline.report("summary")
    one_link = by_the_rule(system.target, BYTES, BYTES)  # five tiles share one context
    own = [[stretch.cycles for stretch in stretches(chip)] for chip in system.chips]
    assert summary["link_cycles"] == pytest.approx(3 * one_link, abs=3)
    assert pipeline.cycles == summary["cycles"] == sum(map(sum, own)) + summary["link_cycles"]
    assert summary["cycles"] == sum(summary[f"{x}_cycles"] for x in ("compute", "exchange", "sync", "link"))
    slowest = max(sum(cycles) + (len(cycles) - 1) * one_link for cycles in own)
    assert summary["interval_cycles"] == pytest.approx(slowest, abs=3)
    assert [span.kind for span in pipeline._timeline.spans(2)] == ["waiting", "link", "compute", "link"]


def test_an_all_reduce_pays_for_its_longest_route_and_its_busiest_context(all_reduced):
    summary, target = all_reduced.report("summary"), all_reduced._tables.target
    assert summary["link_cycles"] == pytest.approx(3 * by_the_rule(target, 2 * BYTES, 4 * BYTES, 2), abs=3)
    assert summary["interval_cycles"] == summary["cycles"]


@pytest.mark.parametrize(("pairs", "sharing"), [([(0, 2), (1, 3)], 2), ([(0, 2), (3, 1)], 1)])
def test_phases_at_the_same_time_add_up_on_an_edge_that_they_share(tmp_path, pairs, sharing):
    (tmp_path / "slow.toml").write_text('base = "c600"\n[links]\ngb_per_second = 0.5')
    whole, chips, orders = tw.Graph(), [{}] * 4, [()] * 4
    for number, (source, destination) in enumerate(pairs):
        whole.output(whole.input(f"x{number}", (1024,)))
        sender, receiver = tw.Graph(), tw.Graph()
        link(sender, [sender.input("x", (1024,))])
        receiver.output(link(receiver, [], [vector(1024)])[0])
        chips[source], chips[destination] = {"main": sender}, {"main": receiver}
        orders[source] = orders[destination] = (number,)
    phases = tuple((Message(a, 0, 0, b, 0, 0, 4096),) for a, b in pairs)
    inputs, outputs = tuple((Place(a, 0),) for a, _ in pairs), tuple(Place(b, 0) for _, b in pairs)
    wiring = Wiring("main", phases, tuple(orders), inputs, outputs)
    program = compile_chips({"main": whole}, chips, [wiring], target=tmp_path / "slow.toml")
    wanted = by_the_rule(program._tables.target, sharing * 4096 * 26.5 / 0.5, 4096, hops=2)
    assert program.cycles == pytest.approx(wanted, abs=1)


def test_every_summary_has_the_figures_of_chips(pipeline, small_program):
    one, several = small_program.report("summary"), pipeline.report("summary")
    assert (one["chips"], one["link_cycles"], one["interval_cycles"]) == (1, 0, one["cycles"])
    assert several.keys() - one.keys() == {"per_chip", "fullest_chip"}
    assert several["chips"] == len(several["per_chip"]) == 4
    assert several["weight_bytes"] == sum(chip["weight_bytes"] for chip in several["per_chip"])
    assert several["peak_tile_bytes"] == max(chip["peak_tile_bytes"] for chip in several["per_chip"])
    assert any("links is extrapolated" in note for note in several["notes"])
    assert "4 chips" in repr(pipeline)
    assert "links" in pipeline._repr_html_()


# The checker


def with_entry(system, **changes):
    return replace(system, entries=(replace(system.entry, **changes),))


def changed(table, field, change):
    table = table.copy()
    table[field][0] += change
    return table


def swapped_sources(transfers):
    transfers = transfers[[0, *range(len(transfers))]]
    transfers["size"][:2] = transfers["size"][0] - 32, 32
    transfers["source_address"][0] += 32
    transfers["destination_address"][1] += transfers["size"][0]
    return transfers


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x[1:], "no transfer brings the bytes that are expected at 0x.* on tile 0 of chip 1"),
        (lambda x: x[:-1], "no transfer brings"),
        (lambda x: x[:0], "no transfer brings"),
        (lambda x: x[[0, *range(len(x))]], "more than one transfer brings"),
        (lambda x: changed(x, "size", -32), "no transfer brings"),
        (lambda x: changed(x, "size", -4), "aligned units"),
        (lambda x: changed(x, "source_address", -32), "does not offer"),
        (lambda x: changed(x, "source", 2), "does not offer"),
        (lambda x: changed(x, "destination_tile", 99), "expects nothing"),
        (lambda x: changed(x, "destination", 1), "expects nothing"),
        (swapped_sources, "brings other bytes than the wiring"),
    ],
)
def test_a_dropped_or_altered_transfer_is_refused(pipeline, change, cause):
    first, *others = pipeline._tables.entry.phases
    broken = with_entry(
        pipeline._tables, phases=(LinkPhase(first.messages, change(first.transfers)), *others)
    )
    with pytest.raises(tw.CheckError, match=f"link phase 0: .*{cause}"):
        check_links(broken)


def test_a_deadlock_is_refused(all_reduced):
    with pytest.raises(
        tw.CheckError, match="deadlock: chip 0 waits in link phase 0 for chip 3, which waits in"
    ):
        check_links(with_entry(all_reduced._tables, orders=((0, 1, 2),) * 3 + ((1, 0, 2),)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"orders": ((0,), (0, 1), (1,), (2,))}, "chip 2 enters 2 link phases, and is wired for 1"),
        ({"orders": ((0,), (0, 0), (1, 2), (2,))}, "twice"),
        ({"meetings": (0, 1, 7)}, "no table"),
        ({"inputs": ()}, "each input of each chip exactly once"),
        ({"outputs": (("y", Place(0, 0)),)}, "the output y is on no chip"),
    ],
)
def test_a_broken_wiring_is_refused(pipeline, changes, cause):
    with pytest.raises(tw.CheckError, match=cause):
        check_links(with_entry(pipeline._tables, **changes))


def test_too_many_chips_are_refused(pipeline):
    with pytest.raises(tw.CheckError, match="12 chips, and c600 joins at most 8"):
        check_links(replace(pipeline._tables, chips=3 * pipeline._tables.chips))


def test_packets_without_room_are_refused(monkeypatch):
    monkeypatch.setattr("linked.reserve_packets", lambda modules, *_: modules)
    with pytest.raises(tw.CheckError, match=r"the packets of tile \d of chip \d need"):
        test_any_shuffle_of_units_arrives(0)


def test_a_chip_that_is_like_another_is_still_checked_against_its_own_image(pipeline):
    chips = list(pipeline._tables.chips)
    chips[2] = replace(chips[1], image=chips[1].image[:100])
    with pytest.raises(tw.CheckError, match=r"chip 2: .*not in the image"):
        check_system(replace(pipeline._tables, chips=tuple(chips)))


# Running


def test_state_is_kept_reset_copied_and_pickled(counter):
    ones, read = np.ones(16, np.float16), counter.entry("read")
    counter(ones)
    copies = [copy.copy(counter), pickle.loads(pickle.dumps(counter))]
    counter(ones)
    assert read().tolist() == [2] * 16
    for other in copies:
        other(3 * ones)
        assert other.entry("read")().tolist() == [4] * 16
    assert read.report("summary")["per_chip"][0]["busy_cycles"] == 0
    counter.reset()
    assert not read().any()


def test_clipping_on_any_chip_warns(counter):
    counter(np.full(16, 60000, np.float16))
    with pytest.warns(tw.SaturationWarning, match="clipped 16 values"):
        assert counter.run(np.full(16, 60000, np.float16)).saturated == 16


def test_the_driver_and_its_steppers_share_only_what_can_be_pickled(all_reduced):
    local = LocalSteppers(all_reduced._tables.chips)

    def call(work):
        return pickle.loads(pickle.dumps(local.call(pickle.loads(pickle.dumps(work)))))

    (got,), _ = Machine(all_reduced._tables, SimpleNamespace(call=call)).run([X])
    np.testing.assert_array_equal(got, all_reduced(X))


def test_a_run_that_cannot_fit_this_computer_says_so_first(counter, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    with pytest.raises(tw.InputError, match=r"simulating 2 chips takes .* --cluster"):
        counter(np.ones(16))


def test_emulation_is_refused(pipeline):
    with pytest.raises(tw.UnsupportedError, match="--emulate"):
        pipeline.run(X, emulate=True)


# Files and reports


@pytest.fixture
def saved(pipeline, tmp_path):
    pipeline.save(tmp_path / "model.twp")
    return tmp_path / "model.twp"


def test_a_saved_program_runs_again_and_stores_alike_chips_once(pipeline, saved):
    loaded = tw.load(saved)
    np.testing.assert_array_equal(loaded(X), pipeline(X))
    assert loaded.report("summary") == pipeline.report("summary")
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("manifest.json"))["chips"] == [0, 1, 1, 2]
    assert "chip 2: as chip 1" in str(loaded._tables)


def test_chips_come_from_the_cache(pipeline, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    first, second = pipeline_of(4), pipeline_of(4)
    assert (first.cached, second.cached) == (False, True)
    np.testing.assert_array_equal(second(X), pipeline(X))
    assert second.cycles == pipeline.cycles


def test_a_saved_program_keeps_its_entry_points(counter, tmp_path):
    counter.save(tmp_path / "counter.twp")
    loaded = tw.load(tmp_path / "counter.twp")
    loaded(np.ones(16))
    assert loaded.entry("read")().tolist() == [1] * 16


def test_a_transfer_that_is_dropped_from_a_file_is_missed(saved):
    def drop(data):
        stored = io.BytesIO()
        np.save(stored, np.load(io.BytesIO(data))[1:])
        return stored.getvalue()

    rewrite(saved, "links/0/1/transfers.npy", drop)
    with pytest.raises(tw.CheckError, match="link phase 1: no transfer brings"):
        tw.load(saved)


def test_a_report_about_one_chip_says_which(pipeline, counter):
    assert pipeline.report("memory")["chip"] == pipeline.report("summary")["fullest_chip"]
    for name in ("memory", "costs", "opportunities"):
        assert pipeline.report(name, chip=2)["chip"] == 2
    assert {record["chip"] for record in pipeline.report("barriers", chip=1)} == {1}
    with pytest.raises(tw.InputError, match="has chips 0 to 3"):
        pipeline.report("memory", chip=4)
    with pytest.raises(tw.InputError, match="chip 0 is idle"):
        counter.entry("read").report("memory", chip=0)


def test_the_commands_take_a_saved_program(saved, tmp_path):
    assert "on 4 chips of 5" in tilewright("run", saved).stdout
    assert "no order of link phases can deadlock" in " ".join(tilewright("check", saved).stdout.split())
    for kind in ("barriers", "costs", "memory", "staging"):
        assert "chip 2" in tilewright("report", kind, saved, "--chip", 2).stdout
    tilewright("view", saved, "-o", tmp_path / "page.html")
    tilewright("export", saved, "--tables", tmp_path / "tables", "--perfetto", tmp_path / "trace")
    with (tmp_path / "tables/chip-1/links.csv").open() as file:
        assert sum(int(row["size"]) for row in csv.DictReader(file)) == 2 * BYTES


def test_each_chips_tables_pass_an_outside_audit(all_reduced, tmp_path):
    shared_tool("check_exchange")
    all_reduced.save(tmp_path / "model.twp")
    (tmp_path / "chip-4").mkdir()
    (tmp_path / "chip-4/order.txt").write_text("0")
    tilewright("export", tmp_path / "model.twp", "--tables", tmp_path)
    assert not (tmp_path / "chip-4/order.txt").exists()
    for chip in range(4):
        found = shared_tool("audit").audit(tmp_path / f"chip-{chip}")
        assert not found["faults"]
        assert 0 < found["cycles"] <= all_reduced.cycles
