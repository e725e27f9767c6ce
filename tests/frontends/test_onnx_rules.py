"""ONNX's rules at their edges and at older opsets, with live and with constant operands."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import pytest
from command_line import figures
from onnx_models import by_onnx_runtime, model_of
from support import assert_close, normal

import tilewright as tw
from tilewright.frontends import import_model

INT64_MAX = np.iinfo(np.int64).max


def run(model, *inputs, precision="model"):
    return tw.compile(model, precision=precision, tiles=2, effort=0)(*inputs)


def folded(nodes, opset=17, **constants):
    """What nodes of constants give in `y`."""
    graph = import_model(model_of(f"net () => (y) {{ {nodes} }}", opset, **constants)).graph
    assert not graph.nodes
    return graph.outputs[0].data


@pytest.mark.parametrize(
    ("opset", "operator", "wanted"),
    [(11, "Softmax", 0.25), (13, "Softmax", 0.5), (11, "LogSoftmax", -math.log(4))],
)
@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE])
def test_constants_are_folded_as_their_opset_says(opset, operator, wanted, kind):
    nodes = f"a = Cast <to = {kind}> (c) b = {operator}(a) y = Cast <to = 1> (b)"
    np.testing.assert_allclose(folded(nodes, opset, c=np.zeros((1, 2, 2), np.float32)), wanted, 1e-6)


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("big = Mul(a, a) y = Div(big, a)", 2**20 + 1),
        ("big = Mul(a, a) y = Mod(big, three)", 1),
        ("two = Concat <axis = 0> (a, a) big = ReduceProd(two) y = Div(big, a)", 2**20 + 1),
        ("two = Constant <value_int = 2> () big = Pow(a, two) y = Div(big, a)", 2**20 + 1),
        ("less = Sub(most, three) y = Sub(most, less)", 3),
        ("y = Min(most, a)", 2**20 + 1),
        ("less = Sub(most, a) least = Min(most, less) y = Sub(most, least)", 2**20 + 1),
        ("big = Cast <to = 7> (large) y = Div(big, a)", 2**40 // (2**20 + 1)),
    ],
)
def test_arithmetic_on_constants_is_exact_in_64_bits(nodes, wanted):
    constants = {"a": np.int64([2**20 + 1]), "three": np.int64([3]), "most": np.int64([INT64_MAX])}
    assert folded(nodes, large=np.float32([2**40]), **constants).tolist() == [wanted]


def test_constants_may_use_operators_that_have_no_rule():
    nodes = "sorted, order = TopK(c, k) y = Cast <to = 1> (order)"
    assert folded(nodes, 11, c=np.float32([1, 9, 5]), k=np.int64([2])).tolist() == [1, 2]


@pytest.mark.parametrize("kind", ["float8_e4m3fn", "float8_e5m2"])
def test_a_cast_to_fp8_rounds_a_constant_and_is_refused_otherwise(kind):
    code, c = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)), np.float32([0.3, 1.1, 100])
    nodes = f"a = Cast <to = {code}> (c) b = Identity(a) y = Cast <to = 1> (b)"
    np.testing.assert_array_equal(folded(nodes, 19, c=c), c.astype(getattr(ml_dtypes, kind)).astype("f"))
    with pytest.raises(tw.UnsupportedError, match=f"the type {kind}"):
        tw.compile(model_of(f"net (float[3] c) => (y) {{ {nodes} }}", 19))


@pytest.mark.parametrize("opset", [11, 13, 17, 21])
def test_quantised_weights_compile(opset):
    text = "net (float[3, 8] x) => (y) { w = DequantizeLinear(codes, scale, zero) y = MatMul(x, w) }"
    codes = (normal(8, 5) * 30).astype(np.int8)
    model = model_of(text, opset, codes=codes, scale=np.array(0.01, "f"), zero=np.array(-3, np.int8))
    assert_close(run(model, normal(3, 8)), normal(3, 8) @ ((codes + 3.0) * 0.01))


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_large_zero_point_loses_nothing(precision):
    text = """net (float[3] x) => (y) {
        codes = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(codes, scale, zero)
    }"""
    model = model_of(text, 21, scale=np.array(0.001, "f"), zero=np.array(-20000, np.int16))
    x = np.float32([-0.012, -0.007, 0.007])
    np.testing.assert_allclose(run(model, x, precision=precision), x, 1e-3)


def test_quantising_in_blocks_the_last_of_which_is_short():
    text = """net (float[2, 5] x) => (codes, y) {
        codes = QuantizeLinear <block_size = 2> (x, scale, zero)
        y = DequantizeLinear <block_size = 2> (codes, scale, zero)
    }"""
    zero = np.uint8([[0, 100, 255], [7, 128, 30]])
    model, x = model_of(text, 21, scale=np.abs(normal(2, 3)) / 50, zero=zero), normal(2, 5)
    for got, wanted in zip(run(model, x), by_onnx_runtime(model, x=x), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("opset", [11, 13, 15, onnx.defs.onnx_opset_version()])
def test_the_reference_for_a_batch_norm_is_right_at_every_opset(opset, tmp_path):
    text = "net (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = BatchNormalization(x, s, b, mean, variance) }"
    model = model_of(text, opset, s=normal(3), b=normal(3), mean=normal(3) + 5, variance=normal(3) ** 2)
    onnx.save(model, tmp_path / "norm.onnx")
    found = figures("run", tmp_path / "norm.onnx", "--tiles=2")
    assert found["reference"] == "ONNX Runtime"
    assert found["max_abs_error"] < 1e-4


def test_the_reference_says_when_it_is_not_onnx_runtime(tmp_path):
    onnx.save(model_of("net (bfloat16[4] x) => (bfloat16[4] y) { y = Neg(x) }"), tmp_path / "half.onnx")
    found = figures("run", tmp_path / "half.onnx", "--tiles=1")
    assert found["reference"].startswith("the Graph in F32")
    assert found["cosine"] > 0.9999


@pytest.mark.parametrize(
    ("nodes", "wanted"),
    [
        ("y = Clip(x, zero, most)", [0, 7]),
        ("y = Clip(x, least, zero)", [-5, 0]),
        ("y = Min(most, x)", [-5, 7]),
        ("y = Max(x, least, zero)", [0, 7]),
    ],
)
def test_the_limits_of_int64_are_no_limits(nodes, wanted):
    limits = {"least": np.array(-INT64_MAX - 1), "zero": np.array(0), "most": np.array(INT64_MAX)}
    model = model_of(f"net (int64[2] x) => (y) {{ {nodes} }}", **limits)
    assert run(model, np.int64([-5, 7])).tolist() == wanted


def test_the_standard_domain_may_be_named():
    model = model_of(
        "net (float[2] x) => (y) { a = Neg(c) d = Det(a) y = Add(x, d) }", c=np.eye(2, dtype="f")
    )
    for node in model.graph.node:
        node.domain = "ai.onnx"
    x = np.float32([1, 2])
    assert run(model, x).tolist() == import_model(model).reference(x)[0].tolist() == [2, 3]


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize(("mode", "shift"), [("asymmetric", 0), ("half_pixel", Fraction(1, 2))])
def test_resizing_reads_the_nearest_item_exactly(rounding, mode, shift):
    nearest = {
        "floor": math.floor,
        "ceil": math.ceil,
        "round_prefer_floor": lambda place: math.ceil(place - Fraction(1, 2)),
        "round_prefer_ceil": lambda place: math.floor(place + Fraction(1, 2)),
    }[rounding]
    nodes = f'y = Resize <nearest_mode = "{rounding}", coordinate_transformation_mode = "{mode}"> (c, , , n)'
    for old, new in itertools.product([3, 14, 22], [1, 9, 18, 26]):
        wanted = [nearest((item + shift) * Fraction(old, new) - shift) for item in range(new)]
        got = folded(nodes, c=np.arange(old, dtype="f"), n=np.int64([new]))
        assert got.tolist() == np.clip(wanted, 0, old - 1).tolist()


@pytest.mark.parametrize("scale", [0.7, 1.2, 1.3, 2.1])
def test_a_scale_that_f32_rounds_resizes_as_in_onnx_runtime(scale):
    text = """net (float[10] x) => (y) {
        y = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"> (x, , scale)
    }"""
    model, x = model_of(text, scale=np.float32([scale])), np.arange(10, dtype="f")
    assert run(model, x).tolist() == by_onnx_runtime(model, x=x)[0].tolist()


def test_the_mel_matrix_is_onnx_runtimes():
    text = "net () => (y) { y = MelWeightMatrix(bands, points, rate, low, high) }"
    for bands, points, low in [(8, 16, 0), (80, 400, 0), (23, 512, 125)]:
        sizes = {"bands": np.array(bands), "points": np.array(points), "rate": np.array(16000)}
        model = model_of(text, low=np.array(low, "f"), high=np.array(7600, "f"), **sizes)
        assert_close(import_model(model).graph.outputs[0].data, by_onnx_runtime(model)[0])


@pytest.mark.parametrize("order", [0, 1])
def test_pooling_gives_the_positions_that_unpooling_takes(order):
    window = "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
    text = f"""net (float[2, 3, 5, 7] x) => (y, positions, back) {{
        y, positions = MaxPool <{window}, storage_order = {order}> (x)
        back = MaxUnpool <{window}> (y, positions)
    }}"""
    model, x = model_of(text), normal(2, 3, 5, 7).round() - 2
    for got, wanted in zip(run(model, x), by_onnx_runtime(model, x=x), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_cropping_is_refused_even_where_the_size_stays():
    text = """net (float[4] x) => (y) <float[2] part = {0.2, 0.6}, int64[1] size = {4}> {
        y = Resize <mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"> (x, part, , size)
    }"""
    with pytest.raises(tw.UnsupportedError, match="tf_crop_and_resize"):
        tw.compile(model_of(text))


def test_an_integer_to_a_whole_power_is_exact():
    model = model_of("net (int32[1] x) => (y) <float e = {2}> { y = Pow(x, e) }")
    assert run(model, np.int32([30_001])).tolist() == [30_001**2]


@pytest.mark.parametrize("kind", ["int8", "uint8", "int32"])
def test_the_maximum_of_nothing_is_the_least_of_its_type(kind):
    assert folded("y = ReduceMax(c)", 20, c=np.zeros(0, kind)).tolist() == [np.iinfo(kind).min]
