"""Buffers that a module changes stay on the chip, and change as they do in eager mode."""

import copy

import pytest
import torch
from torch import nn
from torch_models import SCALAR_POSITIONS, Counter, seeded

import tilewright as tw
from tilewright.frontends.pytorch import Function, import_module
from tilewright.graph import ops


class Log(nn.Module):
    """Appends a row to a buffer, and gives the sum of the last two."""

    def __init__(self, append, rows=8, width=4):
        super().__init__()
        self.append = append
        self.register_buffer("rows", seeded(rows, width))
        self.register_buffer("count", torch.tensor(1))

    def forward(self, row):
        self.append(self.rows, self.count, row)
        self.count += 1
        return self.rows[self.count - torch.tensor([2, 1])].sum(0)


APPENDS = {
    "a scalar position": lambda rows, at, row: rows.__setitem__(at, row),
    "a vector of positions": lambda rows, at, row: rows.__setitem__(at[None], row),
    "a window": lambda rows, at, row: rows.__setitem__(slice(at, at + 1), row),
    "index_copy_": lambda rows, at, row: rows.index_copy_(0, at[None], row[None]),
    "index_put_": lambda rows, at, row: rows.index_put_((at,), row),
}


def follows_eager_mode(module, inputs, **options):
    """Over several runs, and again after a reset. The module itself is left as it was."""
    before = copy.deepcopy(module.state_dict())
    program = tw.compile(module, (inputs[0],), **{"tiles": 4, "effort": 0, **options})
    for _ in range(2):
        twin = copy.deepcopy(module)
        for x in inputs:
            torch.testing.assert_close(program(x), twin(x))
        program.reset()
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    return program


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[SCALAR_POSITIONS] if "scalar" in name else []) for name in APPENDS]
)
def test_appending_a_row_is_one_write_at_a_position(name):
    graph = import_module(Log(APPENDS[name]), (seeded(4),)).graph
    whole = [node.op for node in graph.nodes if node.results[0].size >= 8 * 4]
    assert [type(op) for op in whole if not isinstance(op, ops.Reindex)] == [ops.Update]
    follows_eager_mode(Log(APPENDS[name]), seeded(3, 4))


def test_appending_a_row_costs_the_same_however_long_the_buffer_is():
    short, long = (
        follows_eager_mode(Log(APPENDS["index_copy_"], rows, 64), seeded(3, 64), tiles=64, effort=1).cycles
        for rows in (256, 4096)
    )
    assert long <= 1.1 * short


class Swapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("first", seeded(4))
        self.register_buffer("second", torch.zeros(4), persistent=False)
        self.register_buffer("steps", torch.tensor(250, dtype=torch.uint8))

    def forward(self, x):
        old = self.first
        self.first, self.second = self.second + x, self.first
        self.steps.data += 3
        return old, self.steps * 1


def test_buffers_that_a_submodule_assigns_to():
    follows_eager_mode(nn.Sequential(Swapping()), seeded(3, 4))


def test_a_program_that_pytorch_has_functionalised_has_state_too():
    x = seeded(4)
    program = tw.compile(torch.export.export(Counter(), (x,)).run_decompositions(), tiles=1)
    torch.testing.assert_close([program(x), program(x)], [x, 2 * x])


def test_what_a_function_closes_over_is_state_and_is_left_as_it_was():
    total, module, x = torch.zeros(4), Swapping(), seeded(4)
    model = import_module(Function(lambda x: total.add_(1) * module(x)[0]), (x,))
    program = tw.compile(model, tiles=2, effort=0)
    torch.testing.assert_close([program(x), program(x)], [seeded(4), 2 * x])
    torch.testing.assert_close(model.reference(x.numpy()), [seeded(4).numpy()])
    torch.testing.assert_close(
        (total, dict(module.named_buffers())), (x * 0, dict(Swapping().named_buffers()))
    )


def test_an_entry_point_that_only_reads_a_buffer_shares_its_state():
    class Both(Counter):
        def read(self, x):
            return x + self.count

        def clear(self):
            self.count.fill_(-1)

    module, x = Both(), seeded(4)
    entries = {"read": module.read, "step": module, "clear": module.clear}
    program = tw.compile(entries, {"read": (x,), "step": (x,), "clear": ()}, tiles=2, effort=0)
    read, step, clear = map(program.entry, entries)
    torch.testing.assert_close([read(x), step(x), step(x), read(x)], [x, x, 2 * x, x + 2])
    assert clear() is None
    torch.testing.assert_close(read(x), x - 1)


def test_a_module_that_cannot_be_traced_keeps_its_buffers():
    class Branching(Counter):
        def forward(self, x):
            self.count = self.count + 1
            return x if x.sum() > 0 else -x

    module = Branching()
    with pytest.raises(tw.UnsupportedError, match="cannot trace"):
        tw.compile(module, (seeded(4),))
    assert (type(module.count), module.count.item()) == (torch.Tensor, 0)


def test_state_that_cannot_be_kept_is_refused():
    class Growing(Swapping):
        def forward(self, x):
            self.first = torch.cat([self.first, x])
            return self.first

    class Overlapping(Swapping):
        def forward(self, x):
            return self.first.add_(x)[:2] + self.second

    growing, overlapping = nn.Sequential(Growing()), Overlapping()
    with pytest.raises(tw.UnsupportedError, match=r"buffer 0\.first a new shape"):
        tw.compile(growing, (seeded(4),))
    torch.testing.assert_close(growing[0].first, seeded(4))
    overlapping.second = overlapping.first[1:3]
    with pytest.raises(tw.UnsupportedError, match="shares memory with second, at first"):
        tw.compile(overlapping, (seeded(4),))
