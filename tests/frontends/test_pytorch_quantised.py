"""PyTorch modules that hold their weights as codes with scales."""

import pytest
import torch
from torch import nn
from torch_models import Function, seeded

import tilewright as tw

WIDTH = 256


class Int8(nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.randn(WIDTH, WIDTH) / 16
        self.register_buffer("scales", weight.abs().amax(1) / 127)
        self.register_buffer("codes", (weight / self.scales[:, None]).round().to(torch.int8))

    def forward(self, x):
        return nn.functional.linear(x, self.codes.to(x.dtype)) * self.scales


class Int8Fused(Int8):
    def forward(self, x):
        return torch.ops.aten._weight_int8pack_mm(x, self.codes, self.scales)


class Int4(nn.Module):
    """Two codes in a byte, and a scale for each 32."""

    def __init__(self):
        super().__init__()
        self.register_buffer("packed", torch.randint(256, (WIDTH, WIDTH // 2), dtype=torch.uint8))
        self.register_buffer("scales", (1 + torch.rand(WIDTH, WIDTH // 32, 1)) / 100)

    def forward(self, x):
        codes = torch.stack([self.packed & 15, self.packed >> 4], -1).reshape(WIDTH, -1, 32)
        return x @ ((codes.float() - 8) * self.scales).reshape(WIDTH, WIDTH).T


class Int4InWords(nn.Module):
    """Eight codes in a word along the inner axis, and a scale and a zero point for each 128, as in GPTQ."""

    def __init__(self):
        super().__init__()
        self.register_buffer("words", torch.randint(-(2**31), 2**31, (WIDTH // 8, WIDTH), dtype=torch.int32))
        self.register_buffer("scales", (1 + torch.rand(2, 1, WIDTH)) / 100)
        self.register_buffer("zeros", torch.randint(6, 10, (2, 1, WIDTH)))

    def forward(self, x):
        codes = (self.words[:, None] >> torch.arange(0, 32, 4)[:, None] & 15).reshape(2, 128, WIDTH)
        return x @ ((codes - self.zeros) * self.scales).reshape(WIDTH, WIDTH)


class Int4Fused(nn.Module):
    def __init__(self):
        super().__init__()
        codes = torch.randint(16, (WIDTH, WIDTH), dtype=torch.int32)
        self.register_buffer("packed", torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1))
        self.register_buffer("grids", (1 + torch.rand(WIDTH // 32, WIDTH, 2)) / 100)

    def forward(self, x):
        return torch.ops.aten._weight_int4pack_mm_for_cpu(x, self.packed, 32, self.grids)


class Fp8(nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.randn(WIDTH, WIDTH) / 16
        self.register_buffer("scale", weight.abs().max() / 448)
        self.codes = nn.Parameter((weight / self.scale).to(torch.float8_e4m3fn), requires_grad=False)

    def forward(self, x):
        return nn.functional.linear(x, self.codes.to(x.dtype) * self.scale)


@pytest.mark.parametrize(
    ("layer", "most_bytes"),
    [(Int8, 1.2), (Int8Fused, 1.2), (Fp8, 1.2), (Int4, 0.7), (Int4InWords, 0.7), (Int4Fused, 0.7)],
)
def test_weights_are_expanded_if_that_fits_and_are_otherwise_kept_packed(layer, most_bytes):
    torch.manual_seed(0)
    model, x = (
        nn.Sequential(*(part for _ in range(5) for part in (layer(), nn.Tanh()))),
        torch.randn(2, WIDTH),
    )
    for tiles, storage in ((1, "packed"), (4, "expanded")):
        program = tw.compile(model, (x,), "f16", tiles=tiles)
        summary = program.report("summary")
        assert summary["weight_storage"] == storage
        assert summary["weight_bytes"] <= (most_bytes if storage == "packed" else 4) * 5 * WIDTH**2
        torch.testing.assert_close(program(x), model(x), atol=0.01, rtol=0)


def test_an_int8_product_is_exact():
    torch.manual_seed(0)
    a, b = (torch.randint(100, 128, shape, dtype=torch.int8) for shape in ((24, 2048), (2048, 8)))
    assert torch.equal(tw.compile(torch._int_mm, (a, b), "f16", tiles=4)(a, b), a.int() @ b.int())


def test_the_rounding_of_quantisation_aware_training():
    scales, zeros = torch.tensor([0.01, 0.3, 0.07]), torch.tensor([0, 5, -3], dtype=torch.int32)

    def function(x):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.05, 3, 0, 15),
            torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[1], -128, 127),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
        )

    x = seeded(4, 3, 5)
    torch.testing.assert_close(tw.compile(Function(function), (x,), tiles=4, effort=0)(x), function(x))
