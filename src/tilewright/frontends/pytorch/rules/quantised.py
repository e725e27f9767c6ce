"""Products that take quantised operands. Weights that a module dequantises itself need no rule."""

import numpy as np
import torch

from tilewright.arrays import shape_along
from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.rules.registry import Result, rule
from tilewright.graph import Graph, Value, composites
from tilewright.graph.builder import Operand
from tilewright.graph.constants import values_of


@rule("_int_mm")
def _int_mm(g: Graph, out: Result, x: Value, other: Value) -> Value:
    """PyTorch takes only 8-bit operands here."""
    return composites.byte_matmul(g, x, other)


@rule("_weight_int8pack_mm")
def _int8_weights(g: Graph, out: Result, x: Value, codes: Value, scales: Value) -> Value:
    return g.matmul(x, g.transpose(g.map("mul", codes, g.reshape(scales, (-1, 1))), (1, 0)))


@rule("_weight_int4pack_mm_for_cpu")
def _int4_weights(g: Graph, out: Result, x: Value, packed: Value, group: int, grids: Value) -> Value:
    """The order of the codes depends on the host, so PyTorch unpacks them, by multiplying the identity."""
    codes, scales_and_zeros = values_of(packed), values_of(grids)
    if codes is None or scales_and_zeros is None:
        raise UnsupportedError("weights whose values are not known while compiling")
    weights = torch.ops.aten._weight_int4pack_mm_for_cpu(
        torch.eye(x.shape[-1]),
        torch.from_numpy(np.array(codes, np.uint8)),
        group,
        torch.from_numpy(np.array(scales_and_zeros, np.float32)),
    )
    return g.matmul(x, g.constant(weights.numpy(), packed.name, str(x.dtype)))


@rule("fake_quantize_per_tensor_affine")
def _round_to_grid(
    g: Graph, out: Result, x: Value, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int
) -> Value:
    """What quantisation-aware training leaves in a model. Like PyTorch, it multiplies by 1 / scale."""
    step = g.cast(scale, "f32") if isinstance(scale, Value) else g.constant(scale, dtype="f32")
    zero = g.cast(zero_point, "f32") if isinstance(zero_point, Value) else zero_point
    steps = g.map("mul", g.cast(x, "f32"), g.map("div", 1, step))
    steps = g.map("max", steps, g.map("sub", g.constant(quant_min, dtype="f32"), zero))
    steps = g.map("min", steps, g.map("sub", g.constant(quant_max, dtype="f32"), zero))
    return g.map("mul", g.map("round", steps), step)


@rule("fake_quantize_per_channel_affine")
def _round_channels_to_grids(
    g: Graph,
    out: Result,
    x: Value,
    scale: Value,
    zero_point: Value,
    axis: int,
    quant_min: int,
    quant_max: int,
) -> Value:
    shape = shape_along(axis, len(x.shape))
    return _round_to_grid(
        g, out, x, g.reshape(scale, shape), g.reshape(zero_point, shape), quant_min, quant_max
    )
