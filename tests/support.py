"""What tests share: one way to compare with a reference, and small models and phases."""

import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.kernels import KERNELS
from tilewright.options import Options
from tilewright.pipeline import Passes, prepare
from tilewright.program import BUFFER, Batch, EntryPoint, Executable, Phase
from tilewright.program.phase import no_strides
from tilewright.target import load_target

TOLERANCES = {"model": 2e-5, "f16": 1e-2, "fp8": 0.15}
"""The error's length over the reference's. FP8 has three bits of mantissa, so one product is off by 4%."""

SHARED = Path(__file__).parents[2] / "shared"


def assert_close(got, wanted, precision="model"):
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted) <= TOLERANCES[precision] * max(
        np.linalg.norm(wanted), wanted.size**0.5 / 2
    )


def normal(*shape, seed=0, scale=1.0):
    return (scale * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(np.float32)


def run_and_compare(graph, inputs, precision="model", tiles=8, **options):
    program = tw.compile(graph, precision=precision, tiles=tiles, **options)
    for got, wanted in zip(program.run(*inputs).outputs, graph.evaluate(*inputs), strict=True):
        assert_close(got, wanted, precision)
    return program


def prepared(block, precision):
    """The Graph that the planner is given."""
    return prepare({"main": block}, Options(precision, load_target()), Passes(), {"main": []})[0]


def kernels_of(program):
    """The name of each batch's kernel, with a loop's counted once."""
    return [batch.kernel.name for _, step in program._executable.supersteps() for batch in step.batches]


def loop_counts(program):
    """How many times each loop runs, with a loop before those within it."""
    loops = sorted(program._executable.numbering.loops, key=lambda loop: loop.opening)
    return [loop.iterations for loop in loops if loop.iterations > 1]


def with_entry(executable, **changes):
    """A program of one entry point, with some of that changed."""
    return replace(executable, entries=(replace(executable.entry, **changes),))


def only_timing(body, labels=()):
    """A program that has supersteps but no memory, which is enough to be timed."""
    entry = EntryPoint("main", tuple(body), np.zeros(0, BUFFER), (), ())
    return Executable(load_target(), (entry,), np.zeros(0, BUFFER), np.zeros(0, np.uint8), tuple(labels))


def batch_of(kernel, calls, label=0):
    """Calls whose addresses do not advance."""
    return Batch(KERNELS[kernel], calls, np.zeros((len(calls), 0, 0), np.int32), label)


def small_network(layers=3, rows=37, width=48):
    """A loop with products, a norm and a transposition, so that it has every kind of task."""
    g = tw.Graph()

    def layer(_, x, weights, scales):
        y = g.matmul(g.norm(x, scales), weights)
        return g.map("add", x, g.matmul(g.softmax(g.matmul(y, g.transpose(y, (1, 0))), scale=0.02), y))

    stacks = [
        g.constant(normal(layers, width, width, scale=width**-0.5), "w"),
        g.constant(1 + normal(layers, width, scale=0.1)),
    ]
    g.output(g.repeat(layers, layer, [g.input("x", (rows, width))], stacks)[0], "y")
    return g


def make_phase(*transfers):
    """From (source tile, source address, words, start, [(tile, address), ...]) for each transfer."""
    tile, address, words, start, receivers = zip(*transfers, strict=True)
    listed = [(number, *receiver) for number, group in enumerate(receivers) for receiver in group]
    zeros = np.zeros(len(transfers))
    return Phase(tile, address, no_strides(len(zeros)), words, start, zeros, *zip(*listed, strict=True))


def random_phase(seed, tiles=1472, forwarding=True):
    """Unscheduled transfers among a few tiles: multicasts, loopback, shared elements and forwarding."""
    rng = np.random.default_rng(seed)
    used = rng.choice(tiles, rng.integers(2, min(tiles, 12) + 1), replace=False).tolist()
    free, landed, transfers = dict.fromkeys(used, 0x8C000), [], []
    for _ in range(rng.integers(1, 60)):
        words = int(rng.choice([rng.integers(1, 8), rng.integers(1, 130), rng.integers(1, 700)]))
        source, address = (
            int(rng.choice(used)),
            int(rng.choice([0x70000, 0x88000])) + 4 * int(rng.integers(2000)),
        )
        if forwarding and landed and rng.random() < 0.15:
            source, address, words = landed[rng.integers(len(landed))]
        others = [tile for tile in used if tile != source]
        receivers = rng.choice(others, rng.choice([1, 1, rng.integers(1, len(used))]), replace=False).tolist()
        receivers += [source] * (address < 0x80000 and rng.random() < 0.2)
        for tile in receivers:
            free[tile] += 4 * int(rng.choice([0, 0, 3]))
        transfers.append((source, address, words, 0, [(tile, free[tile]) for tile in receivers]))
        for tile in receivers:
            landed.append((tile, free[tile], words))
            free[tile] += 4 * words
    return make_phase(*transfers)


def shared(path):
    """A file of reference material that is not part of the project."""
    if not (SHARED / path).exists():
        pytest.skip(f"the reference material {path} is not beside this checkout")
    return SHARED / path


def shared_tool(name):
    """A checker that was written apart from ours."""
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, shared(f"tools/{name}.py"))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def stateful_nested_loops():
    """Four steps, each through three layers, on a state that the result replaces."""
    g = tw.Graph()
    weights = g.constant(normal(3, 32, 32, scale=0.2), "w")
    memory = g.state("memory", normal(4, 32))

    def step(_, hidden, x):
        start = g.map("add", hidden, x)
        return g.repeat(3, lambda _, h, w: g.map("tanh", g.matmul(h, w)), [start], [weights])

    (last,) = g.repeat(4, step, [memory], [g.input("xs", (4, 4, 32))])
    g.update_state(memory, last)
    g.output(g.map("neg", last))
    return g
