"""Each rule, on the simulated chip, against PyTorch."""

import importlib
import operator

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch_models import Function, seeded

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.frontends.pytorch.rules import COMPLEX_RULES, RULES

W, B = seeded(6, 6), seeded(6)
FILTERS = seeded(4, 5, 3), seeded(6, 1, 3, 2), seeded(2, 3, 2, 3)
X = seeded(2, 5, 6)
N = torch.randint(-9, 10, X.shape, generator=torch.Generator().manual_seed(0))
PICTURE = torch.randint(256, (1, 3, 4, 4), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def assigned(x, key, values):
    x = x.clone()
    x[key] = values
    return x


def through_an_alias(x):
    y = x + 1
    y.view(-1).mul_(2)
    y[0].relu_()
    return y


CASES = {
    "views": lambda x, n: (
        x.permute(2, 0, 1).reshape(6, -1).t().unsqueeze(0).expand(2, -1, -1).flatten(1)[:, 3::2].flip(1),
        x.unflatten(2, (2, 3)).transpose(1, 3).contiguous().view(2, 30)[-1].clone().detach(),
        n.repeat(2, 1, 1, 2),
        x.roll((1, -2), (1, 2)),
        n.roll(7),
        x.unfold(2, 3, 2),
        (x.diagonal(2, 1, 2), x.diagonal(-1, 2, 0)),
        (n > 0).mT,
    ),
    "split and join": lambda x, n: (
        torch.cat([*x.split([1, 5], 2)[::-1], torch.stack(x.chunk(2, 2), -1).sum(-1), torch.zeros(0)], -1),
        (*n.split(4, -1), *n.unbind()),
    ),
    "pad": lambda x, n: (
        f.pad(x, (1, -2, 0, 3), value=2.0),
        f.pad(n, (1, 1), value=-3),
        *(
            f.pad(x, (2, 1, 1, 0)[: 2 if mode == "circular" else 4], mode)
            for mode in ("reflect", "replicate", "circular")
        ),
    ),
    "arithmetic": lambda x, n: (
        (2 - x).add(B, alpha=3) * x.abs() / (x**2 + 1) - (-x).maximum(B).minimum(x),
        (x.abs() ** 1.5, 2**x, x % 0.7, x.fmod(0.7), x // 0.7, x.trunc(), x.round(decimals=1), x.ceil()),
    ),
    "functions": lambda x, n: (
        x.sigmoid().log().exp().sqrt().rsqrt().reciprocal() + x.tanh() + x.erf().relu(),
        (x.sin().asin() + x.cos().log1p() + x.atan2(B) + x.exp2().log10(), x.log().isnan(), (1 / n).isinf()),
    ),
    "activations": lambda x, n: (
        f.gelu(x) + f.gelu(x, approximate="tanh") + f.silu(x) + f.relu6(x) + x.clamp(-1, 0.5),
        f.leaky_relu(x, 0.2) + f.elu(x, 0.5) + f.softplus(x, 2, 3),
    ),
    "decomposed": lambda x, n: (
        f.hardswish(x) + f.mish(x) + f.selu(x) + f.normalize(x, dim=1) + x.std(1, keepdim=True),
        (x.logsumexp(1), f.glu(x), x.repeat_interleave(2, 1), f.pixel_shuffle(x[:, :4, :, None], 2)),
    ),
    "integers": lambda x, n: (
        (
            n * n - 3,
            n // 4,
            n % -4,
            n.div(4, rounding_mode="trunc"),
            n / 4,
            n**2,
            n.abs().sign(),
            n.clamp(-2, 3),
        ),
        (n & 5 | n.int() ^ 3, ~n, n.abs() << 2, n >> 1, n @ n.mT, n.float() + 2**24, (x * 9).long()),
    ),
    "narrow integers": lambda x, n: (n.to(torch.uint8) * 7, n.to(torch.int8) * 50, n.byte().sum(), ~n.byte()),
    "booleans": lambda x, n: (
        (
            (x > 0) & ~(n <= 2.5) | (n == 3),
            torch.logical_xor(n, x > B),
            (n > 0) + (x > 0),
            (n > 0) * 2,
            (n > 0) == 1,
        ),
        (torch.where(n > 0, x, -1), torch.where(n > 0, 1, 2), x.masked_fill(n < 0, 7), x.tril(1), n.triu(-1)),
    ),
    "in place": lambda x, n: (x + 1).relu_().mul_(2),
    "aliases": lambda x, n: (
        through_an_alias(x),
        assigned(x, (slice(None), slice(1, 3)), 5.0),
        assigned(x, (1, slice(None, None, 2)), B),
        assigned(x, n > 0, 0.0),
    ),
    "constants": lambda x, n: (
        x.float() + torch.arange(6) + (torch.arange(6) > 2) + torch.tensor(0.5, dtype=torch.float64),
        torch.ones_like(n).sort().values.type_as(x) + x.new_zeros(6),
    ),
    "reductions": lambda x, n: (
        x.mean(1, keepdim=True)
        + x.amax((0, 1))
        + x.amin()
        + x.sum()
        + x.max()
        + x.var(1, keepdim=True)
        + x.var(False),
        (
            *x.max(1),
            *n.min(-1, keepdim=True),
            x.argmax(),
            n.argmin(1),
            x.prod(0),
            (n > 0).sum(1),
            n.any(0),
            (n > -8).all(1),
        ),
        (
            x.cumsum(1),
            n.cumprod(0),
            torch.linalg.vector_norm(x, 1, -1),
            x.norm(dim=1),
            x.softmax(1),
            x.log_softmax(0),
        ),
    ),
    "reading at positions": lambda x, n: (
        (
            f.embedding(n.abs() % 6, W),
            f.one_hot(n.abs(), 10),
            x.index_select(1, n[0, 0].abs() % 5),
            x.gather(2, n.abs() % 6),
        ),
        (x[:, n[0] % 5 - 5], x[n[0, 0] % 2, :, n[1, :, :1] % 6], x[:, [0, 4], [1, -1]], x[..., [5, 0, 2]]),
    ),
    "writing at positions": lambda x, n: (
        x.index_copy(1, n[0, 0, :1].abs() % 5, x[:, :1] * 2),
        assigned(x, (slice(None), n[0, 0, :1] % 5), B),
        assigned(x, (torch.arange(2), slice(None), n[0, 0, :2] % 6), x[:, :, 0]),
        (x.scatter(2, n[..., :1].abs() % 6, -x), n.scatter(1, n[:, :1].abs() % 5, 99)),
    ),
    "norms": lambda x, n: (
        f.layer_norm(x, (5, 6)) + f.layer_norm(x, (6,), B, B, 1e-3) + f.rms_norm(x, (6,), B),
        (f.group_norm(x.mT, 2, B, B), f.instance_norm(x.mT, weight=B), f.batch_norm(x.mT, B, B.exp(), B, B)),
        f.batch_norm(x, None, None, training=True),
    ),
    "products": lambda x, n: (
        f.linear(x, W, B) @ W + torch.addmm(B, x[0], W, beta=2, alpha=0.5) + x.bmm(x.mT).bmm(x),
        (torch.einsum("bij,bkj->bik", x, x), x[0].mv(B)),
    ),
    "attention": lambda x, n: (
        f.scaled_dot_product_attention(x, x @ W, x),
        f.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.2),
        f.scaled_dot_product_attention(x, x, x, W[:5, :5] > -0.5),
        f.scaled_dot_product_attention(x, x[:1], x[1:], n[..., :5] > 5, enable_gqa=True),
    ),
    "convolution": lambda x, n: (
        f.conv1d(x, FILTERS[0], padding="same", dilation=2),
        f.conv2d(x[None], FILTERS[1], B, stride=(2, 1), padding=1, groups=2),
        f.conv_transpose2d(x, FILTERS[2], B[:3], stride=2, padding=1, output_padding=1),
    ),
    "pooling": lambda x, n: (
        (f.max_pool2d(x, 3, 2, 1), f.max_pool1d(x, 2, dilation=2, ceil_mode=True), f.avg_pool1d(x, 2)),
        (f.avg_pool2d(x, 3, 2, 1, ceil_mode=True), f.avg_pool2d(x, 2, 1, 1, count_include_pad=False)),
        (f.adaptive_max_pool1d(x, 1), f.adaptive_max_pool2d(x, (3, 4)), f.adaptive_max_pool1d(x, 11)),
        (f.adaptive_avg_pool2d(x, 1), f.adaptive_avg_pool2d(x, (3, 4))),
    ),
    "resizing": lambda x, n: (
        f.interpolate(x[None], scale_factor=2),
        f.interpolate(x[None], (7, 4), mode="bicubic"),
        f.interpolate(x[None], scale_factor=1.5, mode="bilinear", align_corners=True),
    ),
}


def check(module, *inputs):
    with torch.no_grad():
        got = tw.compile(module, inputs, tiles=5, effort=0)(*inputs)
        torch.testing.assert_close(got, module(*inputs), rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("name", CASES)
def test_operations_match_pytorch(name):
    check(Function(CASES[name]), X, N)


BYTES, NAN = torch.tensor([200, 100, 44], dtype=torch.uint8), torch.nan

EDGES = {
    "a sum in bytes": (lambda x: x[:2].sum(dtype=torch.uint8).float(), BYTES),
    "a negative number with bytes": (lambda x: ((x ^ -1).float(), (x | -2).int(), x // 2 + 300), BYTES),
    "scans and products of bytes": (lambda x: (x.cumsum(0, dtype=x.dtype) / 2, (x @ x).float()), BYTES),
    "a long scalar with bytes": (lambda x: (x + x.sum()).float(), BYTES),
    "the least narrow integer": (lambda x: (x.abs().int(), (x // -1).int()), torch.tensor([-128, 5]).char()),
    "the widest limits": (lambda x: (x.clamp(max=2**63 - 1), x < 2**40), torch.tensor([1, -2])),
    "circular padding that crops": (lambda x: f.pad(x, (-1, 2), "circular"), torch.arange(4.0)[None]),
    "reflection that crops": (lambda x: f.pad(x, (-1, 2), "reflect"), torch.arange(4.0)[None]),
    "exact logarithms": (lambda x: x.log2().floor(), 2.0 ** torch.arange(-20, 30)),
    "floor division by zero": (lambda x: 1.0 // x, torch.tensor([0.0, -0.0, 0.3])),
    "a norm of equal values": (lambda x: f.layer_norm(x, (768,), eps=1e-12), torch.full((768,), 0.1)),
    "the sign of NaN": (torch.sign, torch.tensor([NAN, -2, 0])),
    "rounding halves": (
        lambda x: (x.round(decimals=2), x.round(decimals=-2)),
        torch.tensor([999.5, 3]).half(),
    ),
    "no axes": (lambda x: (x.any(()), x.all(()), x.sum(())), torch.tensor([[1, 0]])),
    "a number that is compared": (lambda x: (x == 0.1, x.half() < 0.1), torch.tensor([0.1]).bfloat16()),
    "a tiny number with halves": (lambda x: x * 1e-7, torch.tensor([60000.0]).half()),
    "a tiny scalar with halves": (lambda x: x.half() * (x[0] * 1e-12), torch.tensor([60000.0])),
    "doubles that are only narrowed": (lambda x: x.t()[1].float() + 1, X[0].double()),
    "shrinking to one row": (
        lambda x: [f.interpolate(x, scale_factor=1 / 16, mode=mode) for mode in ("nearest", "bilinear")],
        seeded(1, 2, 16, 48),
    ),
    "other ways to resize": (
        lambda x: (
            f.interpolate(x, scale_factor=(2.1, 0.7), mode="nearest-exact"),
            f.interpolate(x, scale_factor=(2.1, 1.1)),
            f.interpolate(x, (3, 2), mode="bicubic", antialias=True),
            f.interpolate(x, scale_factor=(1.3, 0.6), mode="bilinear"),
        ),
        seeded(1, 2, 4, 9),
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_edges_match_pytorch(name):
    function, x = EDGES[name]
    got = tw.compile(function, (x,), tiles=2, effort=0)(x)
    torch.testing.assert_close(got, function(x), equal_nan=True)


def test_a_long_integer_that_outgrows_32_bits_is_refused_or_warned_of():
    x = torch.tensor([1, 2, 3])
    with pytest.raises(tw.UnsupportedError, match="needs more than 32 bits"):
        tw.compile(lambda x: (x << 32) >> 32, (x,), tiles=1)
    with pytest.warns(tw.SaturationWarning):
        tw.compile(lambda x: (x << 30) >> 30, (x,), tiles=1)(x)


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_a_mask_of_bytes_is_not_taken_for_positions():
    with pytest.raises(tw.UnsupportedError, match="indexing with a mask"):
        tw.compile(lambda x: x.index_put([(x > 0).byte()], x.flip(0)), (BYTES,))


def test_bytes_are_not_interpolated():
    with pytest.raises(tw.UnsupportedError, match="interpolating integers"):
        tw.compile(lambda x: f.interpolate(x, (5, 5), mode="bilinear"), (PICTURE,))


def test_a_picture_of_bytes_is_normalised_on_the_chip():
    check(Function(lambda x: f.conv2d((x / 255 - B[:3, None, None]) / 0.2, FILTERS[2])), PICTURE)


def test_a_condition_selects_between_its_branches():
    module = Function(lambda x: torch.cond(x.sum() > 0, torch.sin, lambda x: x * 2, (x,)))
    program = tw.compile(module, (X,), tiles=2)
    torch.testing.assert_close([program(X.abs()), program(-X.abs())], [X.abs().sin(), -2 * X.abs()])


@pytest.mark.parametrize(
    "make", [lambda: nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), lambda: nn.LSTM(6, 3)]
)
def test_pytorchs_own_layers(make):
    torch.manual_seed(0)
    check(make().eval(), X)


def test_every_rule_is_for_an_operation_that_exists():
    importlib.import_module("transformers.integrations.moe")  # which registers an operation of its own
    spaces = {name: getattr(torch.ops, name) for name in ("aten", "tilewright", "transformers")}
    spaces["operator"] = operator
    names = [*RULES, *COMPLEX_RULES]
    assert [name for name in names if not hasattr(spaces[name.split(".")[0]], name.split(".")[1])] == []


def test_an_operation_without_a_source_line_never_cites_a_front_ends_own():
    exported = torch.export.export(Function(lambda x: x + x * x), (X,))
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)
    assert {node.origin.source for node in import_model(exported).graph.nodes} == {""}
