"""Functions that arrive written out, and constants that belong in weights, from PyTorch's spelling."""

import math

import numpy as np
import pytest
import torch
from support import assert_close
from torch import nn
from torch_models import Function, seeded

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.graph import ops
from tilewright.graph.passes import SIMPLIFICATIONS

X, W, SCALES, BIASES = seeded(2, 5, 12), seeded(12, 12) / 4, seeded(12), seeded(1, 12)[0]


def simplified(function, *inputs):
    """The Graph after the passes, which must keep its meaning."""
    inputs = inputs or (X,)
    model = import_model(function if isinstance(function, nn.Module) else Function(function), inputs)
    block, arrays = model.graph, [x.numpy() for x in inputs]
    for graph_pass in SIMPLIFICATIONS:
        block = graph_pass(block)
        block.verify()
    for got, wanted in zip(block.evaluate(*arrays), model.reference(*arrays), strict=True):
        assert_close(got, wanted, "f16" if wanted.dtype == np.float16 else "model")
    return block


def kinds(block):
    return [str(node.op).partition("[")[0] for node in block.walk() if not isinstance(node.op, ops.Reindex)]


def mean(x):
    return x.mean(-1, keepdim=True)


def centred(x):
    return x - mean(x)


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


def rms_norm(x):
    return x * torch.rsqrt(mean(x.pow(2)) + 1e-6)


def softmax(x):
    terms = (x - x.amax(-1, keepdim=True)).exp()
    return terms / terms.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: x * (1 + torch.erf(x / 1.41421356)) * 0.5, ["gelu"]),
        (lambda x: (x * 0.5) * torch.erfc(-x * 0.70710678), ["gelu"]),
        (lambda x: tanh_gelu(x * 2), ["mul", "gelu_tanh"]),
        (lambda x: 1 / (1 + torch.exp(-x)), ["sigmoid"]),
        (softmax, ["softmax"]),
        (lambda x: softmax(x / 3), ["softmax"]),
        (lambda x: x.exp() * (1 / x.exp().sum(-1, keepdim=True)), ["softmax"]),
        (lambda x: SCALES * rms_norm(x), ["rms_norm"]),
        (lambda x: centred(x) / (mean(centred(x) ** 2) + 1e-12).sqrt() * SCALES + BIASES, ["layer_norm"]),
        (lambda x: centred(x) * torch.rsqrt(x.var(-1, False, keepdim=True) + 1e-5), ["layer_norm"]),
        (
            lambda x: centred(x) * (((mean(x * x) - mean(x) ** 2).relu() + 1e-6).rsqrt() * SCALES) + BIASES,
            ["layer_norm"],
        ),
        (lambda x: rms_norm(x) * x[0, 1] + x[1, 2], ["rms_norm"]),
    ],
)
def test_a_written_out_function_becomes_one_operation(function, wanted):
    assert kinds(simplified(function)) == wanted


def test_a_norm_takes_in_the_casts_around_it():
    block = simplified(lambda x: SCALES.half() * rms_norm(x.float()).half(), X.half())
    assert kinds(block) == ["rms_norm"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tanh_gelu(x, cubic=0.05),
        lambda x: x * torch.sigmoid(1.702 * x),
        lambda x: x.clamp(max=1e6) * (1 + torch.erf(x * 0.70710678)) * 0.5,
        lambda x: 1 / (1 + torch.exp(-x).clamp(max=1e9)),
        lambda x: centred(x) / (x.std(-1, keepdim=True) + 1e-6),
        lambda x: centred(x) / (x.std(-1, False, keepdim=True) + 1e-6),
        lambda x: x * torch.rsqrt(mean(x * x).flip(1) + 1e-6),
        lambda x: x.exp() / x.exp().sum(1, keepdim=True),
        lambda x: x.exp() / (1 + x.exp().sum(-1, keepdim=True)),
    ],
)
def test_what_only_resembles_one_is_left_alone(function):
    found = set(kinds(simplified(function)))
    assert not found & {"gelu", "gelu_tanh", "softmax", "layer_norm", "rms_norm"}
    assert len(found) > 1


def test_recognised_functions_do_not_overflow_f16():
    def function(x):
        return rms_norm(tanh_gelu(x))

    x = 900 * X
    assert_close(tw.compile(Function(function), (x,), precision="f16", tiles=2)(x), function(x), "f16")


@pytest.mark.parametrize("groups", [1, 2])
def test_a_batch_norm_disappears_into_its_convolution(groups):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(4, 6, 3, groups=groups), nn.BatchNorm1d(6), nn.ReLU()).eval()
    for statistic in (*module[1].parameters(), module[1].running_mean, module[1].running_var):
        statistic.data.uniform_(0.5, 2)
    assert kinds(simplified(module, X[:, :4])) == ["matmul", "add", "relu"]


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: ((x @ W - BIASES) / 3 * SCALES + 1).mT, ["matmul", "add"]),
        (lambda x: (x @ W) * SCALES[:5, None], ["matmul", "mul"]),
        (lambda x: 1 / (x @ W + 9), ["matmul", "add", "div"]),
        (lambda x: (y := x @ W) * 2 + y, ["matmul", "mul", "add"]),
        (lambda x: (x @ W @ x.mT / 4).softmax(-1), ["matmul", "matmul", "softmax"]),
        (lambda x: (x @ W @ x.mT / 4 + x[..., :5]).softmax(-1), ["matmul", "matmul", "add", "softmax"]),
    ],
)
def test_scales_fold_only_where_they_can(function, wanted):
    assert kinds(simplified(function)) == wanted


def test_arithmetic_on_a_broadcast_is_done_before_it():
    block = simplified(lambda x: (1 - x[:, :, :1].exp().expand(-1, -1, 99)) * 3)
    assert max(node.results[0].size for node in block.nodes if isinstance(node.op, ops.Map)) == 10


def test_layers_with_caches_of_their_own_still_roll():
    def decode(x, caches):
        updated = []
        for i, cache in enumerate(caches):
            updated.append(torch.cat([cache[1:], x @ (W + i / 9)]))
            x = x + updated[-1].mean(0)
        return x, torch.stack(updated)

    block = simplified(decode, X[0, :1], seeded(4, 7, 12))
    assert [str(node.op) for node in block.nodes if not isinstance(node.op, ops.Reindex)] == [
        "repeat[4 times, 1 carried, 2 sliced]"
    ]


def test_products_with_stacked_weights_merge_inside_a_loop():
    g = tw.Graph()
    stacks = [g.constant(seeded(3, 12, n).numpy() / 4) for n in (12, 1)]
    (y,) = g.repeat(
        3, lambda _, x, a, b: g.map("mul", g.matmul(x, a), g.matmul(x, b)), [g.input("x", X.shape)], stacks
    )
    g.output(y)
    block = import_model(g).graph
    for graph_pass in SIMPLIFICATIONS:
        block = graph_pass(block)
    assert kinds(block) == ["repeat", "matmul", "mul"]
    assert_close(block.evaluate(X.numpy())[0], g.evaluate(X.numpy())[0])
