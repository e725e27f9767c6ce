"""The cache of compiled programs must be invisible, but for its speed."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from command_line import figures
from random_graphs import RandomGraph
from support import normal, small_network

import tilewright as tw
from tilewright import cache as caching
from tilewright.cache import key, store
from tilewright.graph.builder import finish
from tilewright.sweep.points import SEARCHED, Settings, evaluate, make_points
from tilewright.torch_backend import backend


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    return store.folder()


@pytest.fixture
def checked_compile(tmp_path, monkeypatch):
    """Compiles, and requires the same file, byte for byte, as with the cache off."""

    def checked_compile(model, **options):
        program = tw.compile(model, **{"tiles": 4, "effort": 0} | options)
        with monkeypatch.context() as patched:
            patched.setenv("TILEWRIGHT_CACHE", "off")
            tw.compile(model, **{"tiles": 4, "effort": 0} | options).save(tmp_path / "fresh.twp")
        program.save(tmp_path / "served.twp")
        assert (tmp_path / "served.twp").read_bytes() == (tmp_path / "fresh.twp").read_bytes()
        return program

    return checked_compile


def layer(seed=0, factor=2.0, tied=False, rows=4, scale=1.0):
    g, first = tw.Graph(), normal(16, 16, seed=seed, scale=scale)
    second = first if tied else normal(16, 16, seed=seed + 99)
    hidden = g.map("tanh", g.matmul(g.input("x", (rows, 16)), g.constant(first, "a")))
    g.output(g.map("add", g.matmul(hidden, g.constant(second, "b")), factor))
    return g


def test_other_weights_are_only_packed_again(checked_compile):
    assert [checked_compile(layer(seed)).cached for seed in (0, 0, 1)] == [False, True, True]


@pytest.mark.filterwarnings("ignore::tilewright.SaturationWarning")
@pytest.mark.parametrize("seed", range(12))
def test_nothing_after_the_key_looks_at_the_weights(seed, checked_compile):
    graph = RandomGraph(seed).g
    tw.compile(graph, tiles=4, effort=0)
    for value in {x for node in finish(graph)[0].walk() for x in node.operands}:
        if value.data is not None and value.dtype.is_float and value.size > 1 and value.data.flags.writeable:
            value.data[...] *= np.random.default_rng(seed).integers(-1, 3, value.shape)
    assert checked_compile(graph).cached


def test_state_entry_points_and_nested_loops_come_back(checked_compile):
    def entry_points(seed):
        g, other = tw.Graph(), layer(seed)
        total = g.state("total", normal(4, 16, seed=seed))

        def block(_, x, weights):
            return g.repeat(3, lambda _, x, w: g.map("tanh", g.matmul(x, w)), [x], [weights])

        (result,) = g.repeat(2, block, [total], [g.constant(normal(2, 3, 16, 16, seed=seed), "w")])
        g.update_state(total, g.map("add", result, g.input("x", (4, 16))))
        g.output(result)
        return {"step": g, "other": other}

    assert [checked_compile(entry_points(seed)).cached for seed in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"factor": 3.0}, {}),
        ({"tied": True}, {}),
        ({"rows": 5}, {}),
        ({"scale": 64.0}, {}),
        ({}, {"precision": "f16"}),
        ({}, {"tiles": 5}),
        ({}, {"effort": 1}),
        ({}, {"kernels": "assembly"}),
        ({}, {"keep_f16": "matmul1"}),
        ({}, {"calibration": [normal(4, 16, scale=900)]}),
        ({}, {"target": "barrier = 99"}),
        ({}, {"target": '[prices]\n"matmul_*" = 2'}),
        ({}, {"plan": '[matmul.matmul1]\nprecision = "f16"'}),
    ],
)
def test_whatever_decides_the_program_is_in_the_key(model, options, checked_compile, tmp_path):
    options = {"precision": "fp8"} | options
    for name in {"target", "plan"} & options.keys():
        (tmp_path / "given.toml").write_text(options[name])
        options[name] = tmp_path / "given.toml"
    tw.compile(layer(), precision="fp8", tiles=4, effort=0)
    assert [checked_compile(layer(**model), **options).cached for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("module", "name"), [(key, "SOURCE"), (tw, "__version__")])
def test_another_tilewright_is_never_served(module, name, monkeypatch):
    tw.compile(layer(), tiles=4)
    monkeypatch.setattr(module, name, "another")
    assert not tw.compile(layer(), tiles=4).cached


def test_a_users_scheduler_is_always_asked(folder):
    def one_at_a_time(phase):
        return np.cumsum(phase["words"] + 300) - phase["words"]

    tw.compile(layer(), tiles=4)
    assert not any(tw.compile(layer(), tiles=4, exchange_scheduler=one_at_a_time).cached for _ in range(2))


def test_reports_and_warnings_are_the_same_after_a_hit():
    fresh, served = (tw.compile(small_network(2, 5, 16), None, "fp8", tiles=3, effort=0) for _ in range(2))
    assert served.cached
    for name in ("summary", "costs", "accuracy", "opportunities"):
        assert pickle.loads(pickle.dumps(served)).report(name) == fresh.report(name)
    tw.compile(layer(), precision="f16", tiles=4)
    with pytest.warns(tw.SaturationWarning, match="constant a"):
        tw.compile(layer(scale=1e5), precision="f16", tiles=4)


def test_commands_sweeps_and_torch_compile_are_served(monkeypatch):
    def run_all():
        torch._dynamo.reset()
        module, x = torch.nn.Linear(8, 8), torch.ones(2, 8)
        with torch.no_grad():
            compiled = torch.compile(module, backend=backend, options={"tiles": 2})
            torch.testing.assert_close(compiled(x), module(x))
        settings = Settings({"m": 4, "k": 16, "n": 16}, None, "c600", 1, 1, SEARCHED)
        assert evaluate(*make_points(["gemm"], settings, {}))["status"] == "fits"
        return figures("compile", "gemm", "--dim=m=8", "--dim=k=16", "--dim=n=16", "--tiles=2")["cached"]

    assert run_all() is False
    monkeypatch.delattr(caching, "compile_prepared")
    assert run_all() is True


@pytest.mark.parametrize("pattern", ["*.val", "cache.db"])
@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: x[:-9] + b"?" * 9, lambda x: b"?" * 999]
)
def test_damage_is_a_miss_and_heals(pattern, damage, folder):
    store.put(folder, "name", data := bytes(range(256)) * 999)
    (path,) = folder.rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert store.get(folder, "name") in (None, data)
    store.put(folder, "name", data)
    store.put(folder, "name", data)
    assert store.get(folder, "name") == data


def test_the_folder_keeps_to_its_limit(folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    for number in range(30):
        store.put(folder, str(number), bytes(300_000))
        assert store.get(folder, str(number))
        assert sum(path.stat().st_size for path in folder.rglob("*.val")) <= 2**20
    store.put(folder, "too large", bytes(2**21))
    assert store.get(folder, "too large") is None


def test_processes_may_share_the_folder(folder):
    data = bytes(range(256)) * 999
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        writes = [pool.submit(store.put, folder, str(number % 2), data) for number in range(20)]
        assert set(pool.map(partial(store.get, folder), "01" * 10)) <= {data, None}
    assert not any(write.exception() for write in writes)
    assert store.get(folder, "0") == store.get(folder, "1") == data


def test_a_folder_that_cannot_be_used_stops_nothing(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.warns(UserWarning, match="cannot use the cache"):
        assert not tw.compile(layer(), tiles=4).cached


def test_it_is_in_the_users_cache_folder_unless_it_is_off(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TILEWRIGHT_CACHE")
    assert store.folder().is_relative_to(tmp_path / "tilewright")
    monkeypatch.setenv("TILEWRIGHT_CACHE", "off")
    assert store.folder() is None
