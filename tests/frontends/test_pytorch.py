import pytest
import torch
from support import assert_close
from torch import nn
from torch.nn import functional as f

import tilewright as tw
from tilewright.frontends.pytorch.aten import RULES


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


W, B = seeded(6, 6), seeded(6)
FILTERS = seeded(4, 5, 3), seeded(6, 1, 3, 2)
CASES = {
    "views": lambda x: (
        x.permute(2, 0, 1).reshape(6, -1).t().unsqueeze(0).expand(2, -1, -1).flatten(1)[:, 3::2].flip(1)
    ),
    "more views": lambda x: (
        x.unflatten(2, (2, 3)).transpose(1, 3).contiguous().view(2, 30)[-1].clone().detach()
    ),
    "split and join": lambda x: torch.cat([*x.split([1, 5], 2)[::-1], torch.stack(x.chunk(2, 2)).sum(0)], -1),
    "pad": lambda x: f.pad(x, (1, -2, 0, 3), value=2.0),
    "arithmetic": lambda x: (2 - x).add(B, alpha=3) * x.abs() / (x**2 + 1) - (-x).maximum(B).minimum(x),
    "functions": lambda x: x.sigmoid().log().exp().sqrt().rsqrt().reciprocal() + x.tanh() + x.erf().relu(),
    "activations": lambda x: (
        f.gelu(x) + f.gelu(x, approximate="tanh") + f.silu(x) + f.relu6(x) + x.clamp(-1, 0.5)
    ),
    "in place": lambda x: (x + 1).relu_().mul_(2),
    "casts": lambda x: x.float() + torch.arange(6) + (torch.arange(6) > 2),
    "reductions": lambda x: x.mean(1, keepdim=True) + x.amax((0, 1)) + x.amin() + x.sum(),
    "softmax": lambda x: x.softmax(1),
    "norms": lambda x: f.layer_norm(x, (5, 6)) + f.layer_norm(x, (6,), B, B, 1e-3) + f.rms_norm(x, (6,), B),
    "products": lambda x: (
        f.linear(x, W, B) @ W + torch.addmm(B, x[0], W, beta=2, alpha=0.5) + x.bmm(x.mT).bmm(x)
    ),
    "einsum": lambda x: torch.einsum("bij,bkj->bik", x, x),
    "attention": lambda x: f.scaled_dot_product_attention(x, x @ W, x),
    "causal attention": lambda x: f.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.2),
    "masked attention": lambda x: f.scaled_dot_product_attention(x, x, x, W[:5, :5] > -0.5),
    "conv1d": lambda x: f.conv1d(x, FILTERS[0], padding="same", dilation=2),
    "conv2d": lambda x: f.conv2d(x[None], FILTERS[1], B, stride=(2, 1), padding=1, groups=2),
}


@pytest.mark.parametrize("name", CASES)
def test_operations_match_pytorch(name):
    x = seeded(2, 5, 6)
    assert_close(tw.compile(Function(CASES[name]), (x,), tiles=5)(x), CASES[name](x))


def test_every_rule_is_for_an_operation_that_exists():
    assert all(hasattr(torch.ops.aten, name.removeprefix("aten.")) for name in RULES)


def test_nested_keyword_and_fixed_arguments_and_nested_results():
    class Nested(nn.Module):
        def forward(self, pair, gain, *, shift):
            return {"sum": pair[0] + pair[1] * gain, "rest": (shift.half(), None)}

    x, y = seeded(3), seeded(1, 3)
    program = tw.compile(torch.export.export(Nested(), ([x, y], 2), {"shift": x + 1}), tiles=2)
    got = program([y[0], x[None]], gain=2, shift=x)
    torch.testing.assert_close(got, Nested()([y[0], x[None]], 2, shift=x))
    with pytest.raises(tw.InputError, match="gain fixed at 2"):
        program([x, y], 3, shift=x)
    with pytest.raises(tw.InputError, match="pair is not nested"):
        program(x, 2, shift=x)


def test_one_tensor_given_twice_makes_two_inputs():
    x = seeded(4)
    program = tw.compile(Difference(), (x, x), tiles=1)
    torch.testing.assert_close(program(x, 2 * x), -x)


class Difference(nn.Module):
    def forward(self, a, b):
        return a - b


def test_a_module_in_training_mode_is_compiled_for_inference_and_left_as_it_was():
    module, x = nn.Sequential(nn.Linear(6, 4), nn.Dropout(0.5)).bfloat16(), seeded(3, 6).bfloat16()
    got = tw.compile(module, (x,), tiles=3)(x)
    assert module[1].training
    torch.testing.assert_close(got, module.eval()(x))


def test_everything_unsupported_is_listed_at_once_with_its_line():
    def spectral(x):
        values = torch.linalg.svd(x).S
        return torch.fft.fft(values + 1).real

    with pytest.raises(
        tw.UnsupportedError, match=r"(?s)svd, at test_pytorch.py:\d+.*fft.*, at test_pytorch.py:\d+"
    ):
        tw.compile(Function(spectral), (W,))


@pytest.mark.parametrize(
    ("module", "inputs", "error", "cause"),
    [
        (nn.Linear(6, 2), None, tw.InputError, "needs example inputs"),
        (nn.Linear(5, 2), (W,), tw.InputError, "cannot run on the example inputs"),
        (nn.Embedding(9, 2), (torch.arange(3),), tw.UnsupportedError, "input of type torch.int64"),
        (Function(lambda x: x if x.sum() > 0 else -x), (W,), tw.UnsupportedError, "cannot trace"),
        (Function(lambda x: x + torch.randn(6)), (W,), tw.UnsupportedError, "randn"),
        (Function(lambda x: x.add_(1)), (W,), tw.UnsupportedError, "in place"),
        (Function(lambda x: x.int() * 1.0), (W,), tw.UnsupportedError, "torch.int32"),
    ],
)
def test_what_cannot_be_compiled_says_why(module, inputs, error, cause):
    with pytest.raises(error, match=cause):
        tw.compile(module, inputs)
