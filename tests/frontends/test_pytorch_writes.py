"""Writes in place, through every kind of view, against eager PyTorch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch_models import SCALAR_POSITIONS, Function, evaluated, seeded

import tilewright as tw

VIEWS = {
    "dropout": lambda y: f.dropout(y, training=False),
    "dropout with p of 0": lambda y: f.dropout(y, 0.0),
    "dropout of channels": lambda y: f.dropout1d(y, training=False),
    "alpha dropout": lambda y: f.alpha_dropout(y),
    "to its own type": lambda y: y.float().type_as(y).to(y.device),
    "to another type": lambda y: y.half(),
    "contiguous already": lambda y: y.contiguous(),
    "contiguous by a copy": lambda y: y.t().contiguous(),
    "reshape as a view": lambda y: y.reshape(2, 12),
    "reshape as a copy": lambda y: y.t().reshape(2, 12),
    "flatten of a slice": lambda y: y[1:3].flatten(),
    "einsum": lambda y: torch.einsum("ij->ji", y),
    "einsum of a diagonal": lambda y: torch.einsum("ii->i", y[:, 1:5]),
    "detach": lambda y: y.detach(),
    "data": lambda y: y.data,
    "positive": lambda y: +y,
    "diagonal": lambda y: y.diagonal(1),
    "lower diagonal": lambda y: y.view(2, 3, 4).diagonal(-1, 2, 0),
    "steps": lambda y: y[::2, 1::3],
    "chunk": lambda y: y.chunk(3, 1)[1],
    "split": lambda y: y.split([1, 3])[1],
    "unbind": lambda y: y.unbind(1)[-1],
    "narrow and movedim": lambda y: y.narrow(1, 2, 3).movedim(0, 1).mT,
    "squeeze": lambda y: y[None, :, None].squeeze(),
    "expand by one": lambda y: y.expand(1, 4, 6),
    "one copy of an expansion": lambda y: y.expand(3, 4, 6)[1],
    "unfold with gaps": lambda y: y.unfold(1, 2, 3),
    "one of overlapping windows": lambda y: y.unfold(1, 3, 1)[:, 2],
    "strides": lambda y: y.as_strided((2, 3), (1, 7), 2),
    "strides that leave a view": lambda y: y[1].as_strided((2, 2), (6, 1)),
    "a scalar position": lambda y: y[(y[0, 0] > 9).long() - 2],
}


def check(function, *inputs):
    ours, theirs = ([x.clone() for x in inputs] for _ in range(2))
    torch.testing.assert_close(evaluated(function, *ours), function(*theirs))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[SCALAR_POSITIONS] if "scalar" in name else []) for name in VIEWS]
)
def test_a_write_reaches_exactly_the_tensors_that_share_its_memory(name):
    def function(x):
        y = 2 * x
        view, row = VIEWS[name](y), y[1]
        view.relu_().add_(1)
        before = view.clone()
        y.mul_(3)
        return y, view, row, before

    check(function, seeded(4, 6))


def diagonal(x):
    y, z = x + 1, (x + 1).t()
    y.fill_diagonal_(7)
    z.tril_().fill_diagonal_(5, wrap=True)
    return y, z


def into_out(x):
    given, empty, whole = x * 0, torch.empty(0), torch.zeros(2, 4, 6)
    torch.add(x, x, out=given)
    torch.mul(x, 3, out=empty)
    torch.sigmoid(x, out=whole[1])
    product, largest, position = torch.empty(4, 4), torch.empty(4), torch.empty(4, dtype=torch.int64)
    torch.matmul(x, x.t(), out=product)
    torch.max(x, 1, out=(largest, position))
    return given, empty.add_(1), whole, product, largest, position


def reshaped_in_place(x):
    y = x + 1
    row = y[0]
    y.t_().unsqueeze_(0)
    y[0, 1].zero_()
    return y, row


def without_gradients(x):
    y = x + 1
    with torch.enable_grad():
        y[0] += 1
        with torch.no_grad():
            y[1].neg_()
    return y


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: (x + 1).relu_(), lambda x: (x * 2).t().abs_().t(), (x,))


def of_the_input(x):
    before = x.sum(0)
    f.dropout(x, training=False)[1:].mul_(2)
    return before + x


def of_a_constant(x):
    table = torch.arange(6.0)
    first = x * table
    table[::2] = 0
    table[1] = x[0, 0]
    return first, x * table


def into_empty_memory(x):
    out = x.new_empty(2, 6, dtype=torch.int64)
    out[0], out[1] = x[0] > 0, x[1] * 9
    return out


def at_scalar_positions(x):
    y, position = x.view(2, 2, 6).clone(), (x[0, 0] > 9).long() + 1
    y[position] = 1
    y[..., position] = x[:2, :2]
    y[0, position, [2, 5]] = -1.0
    y[:, -position] += 2
    y[0, 0, position.item() + 2] = 8
    y[1, :, position : position + 3] = x[2:, :3]
    start = position.item() + 3
    y[..., start : start + 2] = x[0, :2]
    return y


def without_a_rule(x):
    return f.hardswish(x * 2, inplace=True).addcmul_(x, x).lerp_(x, 0.25)


@pytest.mark.parametrize(
    "function",
    [
        diagonal,
        into_out,
        reshaped_in_place,
        without_gradients,
        in_a_branch,
        of_the_input,
        of_a_constant,
        into_empty_memory,
        pytest.param(at_scalar_positions, marks=SCALAR_POSITIONS),
        without_a_rule,
    ],
)
def test_writes_match_pytorch(function):
    check(function, seeded(4, 6))


def test_a_relu_in_place_after_dropout_changes_what_the_dropout_was_given():
    def function(x):
        h = 2 * x
        return nn.ReLU(inplace=True)(nn.Dropout().eval()(h)) + h

    x = torch.tensor([-1.0, 1.0])
    assert tw.compile(function, (x,), tiles=1)(x).tolist() == [0, 4]


@pytest.mark.parametrize(
    "function", [diagonal, into_out, pytest.param(at_scalar_positions, marks=SCALAR_POSITIONS)]
)
def test_writes_on_the_chip(function):
    x = seeded(4, 6)
    torch.testing.assert_close(tw.compile(function, (x,), tiles=3, effort=0)(x), function(x))


def test_a_program_that_pytorch_has_functionalised():
    def function(x):
        x[1:].mul_(2)
        return (x + 1).fill_diagonal_(3)

    x, twin = seeded(4, 6), seeded(4, 6)
    exported = torch.export.export(Function(function), (x.clone(),)).run_decompositions()
    torch.testing.assert_close((evaluated(exported, x), x), (function(twin), twin))


def test_writes_are_followed_in_inference_mode():
    with torch.inference_mode():
        check(of_the_input, seeded(4, 6))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: (x + 1).resize_(2, 2), "giving a tensor other memory"),
        (lambda x: setattr(x, "data", x * 2) or x + 1, "assigns to a tensor's `.data`"),
        (lambda x: x.as_strided((2,), (1,), 0) + 1, "may reach outside"),
    ],
)
def test_what_cannot_be_followed_is_refused(function, cause):
    with pytest.raises(tw.UnsupportedError, match=cause):
        tw.compile(function, (seeded(4, 6)[1:],))
