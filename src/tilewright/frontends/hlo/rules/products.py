"""Dots and convolutions. They are computed in the widest of their operands' and result's types."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilewright.errors import UnsupportedError
from tilewright.frontends.hlo.module import Instruction
from tilewright.frontends.hlo.rules.elementwise import converted
from tilewright.frontends.hlo.rules.views import sent_to, spread
from tilewright.frontends.hlo.translator import Translator, rule
from tilewright.graph import Value, composites


class Window(NamedTuple):
    """In the order in which the composites take them."""

    sizes: list[int]
    strides: list[int]
    padding: list[tuple[int, int]]
    dilations: list[int]
    input_dilations: list[int]

    @staticmethod
    def of(i: Instruction) -> "Window":
        axes = i.proto.window.dimensions
        return Window(
            [axis.size for axis in axes],
            [axis.stride for axis in axes],
            [(axis.padding_low, axis.padding_high) for axis in axes],
            [axis.window_dilation for axis in axes],
            [axis.base_dilation for axis in axes],
        )


def _product(
    t: Translator, i: Instruction, operands: tuple[Value, ...], multiply: Callable[..., Value]
) -> Value:
    sparsity = i.proto.sparsity_config
    if len(operands) > 2 or sparsity.HasField("lhs") or sparsity.HasField("rhs"):
        raise UnsupportedError(f"a sparse or scaled {i.opcode}")
    dtypes = {composites.dtype_for(x.type) for x in (i, *i.operands)}
    working = "float32" if "f32" in dtypes else "float16" if "f16" in dtypes else "int32"
    if working == "int32" and i.type == "int64":
        working = "int64"
    left, right = (converted(t.g, x, of.type, working) for x, of in zip(operands, i.operands, strict=True))
    return converted(t.g, multiply(left, right), working, i.type)


@rule("dot")
def dot(t: Translator, i: Instruction, *operands: Value) -> Value:
    return _product(t, i, operands, partial(dot_of, t, i))


def dot_of(t: Translator, i: Instruction, x: Value, y: Value) -> Value:
    """The product of two values along the axes that a `dot` names."""
    numbers = i.proto.dot_dimension_numbers
    contracting = numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions
    batch = numbers.lhs_batch_dimensions, numbers.rhs_batch_dimensions
    return composites.dot_general(t.g, x, y, contracting, batch)


@rule("convolution")
def convolution(t: Translator, i: Instruction, *operands: Value) -> Value:
    g, n, batch_groups = t.g, i.proto.convolution_dimension_numbers, max(i.proto.batch_group_count, 1)

    def convolve(x: Value, kernel: Value) -> Value:
        x = g.transpose(x, [n.input_batch_dimension, n.input_feature_dimension, *n.input_spatial_dimensions])
        features = n.kernel_output_feature_dimension, n.kernel_input_feature_dimension
        kernel = g.transpose(kernel, [*features, *n.kernel_spatial_dimensions])
        for axis, along in enumerate(i.proto.window.dimensions, 2):
            kernel = g.slice(kernel, axis, step=-1 if along.window_reversal else 1)
        if batch_groups > 1:  # each part of the batch is a group of features
            items, inputs, *space = x.shape[0] // batch_groups, *x.shape[1:]
            x = composites.move_axis(g, g.reshape(x, (batch_groups, items, inputs, *space)), 0, 1)
            x = g.reshape(x, (items, batch_groups * inputs, *space))
        groups = batch_groups * max(i.proto.feature_group_count, 1)
        result = composites.convolution(g, x, kernel, None, *Window.of(i)[1:], groups=groups)
        return sent_to(
            g, result, [n.output_batch_dimension, n.output_feature_dimension, *n.output_spatial_dimensions]
        )

    return _product(t, i, operands, convolve)


@rule("batch-norm-inference")
def batch_norm(t: Translator, i: Instruction, x: Value, *statistics: Value) -> Value:
    g = t.g
    scale, offset, mean, variance = statistics
    factor = g.map("mul", scale, g.map("rsqrt", g.map("add", variance, i.proto.epsilon)))
    factor, offset, mean = (
        spread(g, g.cast(vector, str(x.dtype)), x.shape, [i.proto.feature_index])
        for vector in (factor, offset, mean)
    )
    return g.map("add", g.map("mul", g.map("sub", x, mean), factor), offset)
