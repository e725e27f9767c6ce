"""Quantised models as ONNX Runtime's own tools write them, beside what ONNX Runtime computes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_models import by_onnx_runtime, model_of
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import tilewright as tw
from tilewright.reports.agreement import agreement

NETWORK = """network (float[2, 3, 12, 12] x) => (float[2, 10] logits, float[2, 10] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu(a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    d = Conv <pads = [1, 1, 1, 1], group = 16> (c, w2)
    e = LeakyRelu <alpha = 0.1> (d)
    f = Conv <pads = [1, 1, 1, 1], group = 2> (e, w3, b1)
    gate = Sigmoid(f)
    g = Mul(f, gate)
    h = Add(g, c)
    i = Concat <axis = 1> (h, e)
    j = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (i)
    k = GlobalAveragePool(j)
    l = Flatten(k)
    m = MatMul(l, w4)
    logits = Gemm <transB = 1> (m, w5, b5)
    y = Softmax(logits)
}"""
SHAPES = {"w1": (16, 3, 3, 3), "w2": (16, 1, 3, 3), "w3": (16, 8, 3, 3), "w4": (32, 48), "w5": (10, 48)}


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def codes(seed, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def network():
    weights = {
        name: normal(i, *x) / np.float32(np.prod(x[1:]) ** 0.5) for i, (name, x) in enumerate(SHAPES.items())
    }
    return model_of(NETWORK, **weights, b1=normal(8, 16) / 4, b5=normal(9, 10) / 4)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = iter({"x": normal(seed, 2, 3, 12, 12)} for seed in range(20, 28))

    def get_next(self):
        return next(self.left, None)


def with_own_operators(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def assert_agrees(model, x, least=0.9995, **options):
    program = tw.compile(model, tiles=4, **options)
    for got, wanted in zip(program.run(x).outputs, by_onnx_runtime(model, x=x), strict=True):
        assert agreement(got, wanted).cosine >= least
    return program


@pytest.mark.parametrize(
    ("form", "activations", "per_channel", "precision"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, True, "model"),
        (QuantFormat.QOperator, QuantType.QUInt8, True, "model"),
        (QuantFormat.QOperator, QuantType.QInt8, False, "f16"),
    ],
)
def test_a_network_from_quantize_static(form, activations, per_channel, precision, tmp_path):
    """Seven-bit weights keep ONNX Runtime's own sums from saturating on processors without VNNI."""
    settings = {"activation_type": activations, "per_channel": per_channel, "reduce_range": True}
    quantization.quantize_static(network(), tmp_path / "q.onnx", Samples(), form, **settings)
    program = assert_agrees(onnx.load(tmp_path / "q.onnx"), normal(1, 2, 3, 12, 12), precision=precision)
    assert program.report("summary")["weight_storage"] == "expanded"


def test_four_bit_weights_from_quantize_static_with_its_own_operators(tmp_path):
    settings = {"weight_type": QuantType.QInt4, "extra_options": {"UseQDQContribOps": True}}
    quantization.quantize_static(network(), tmp_path / "q.onnx", Samples(), per_channel=True, **settings)
    assert_agrees(onnx.load(tmp_path / "q.onnx"), normal(1, 2, 3, 12, 12), effort=0)


@pytest.mark.parametrize("precision", ["model", "f16"])
def test_a_network_from_quantize_dynamic(precision, tmp_path):
    quantization.quantize_dynamic(network(), tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    assert_agrees(onnx.load(tmp_path / "q.onnx"), normal(1, 2, 3, 12, 12), precision=precision)


@pytest.mark.parametrize("precision", ["model", "f16", "fp8"])
@pytest.mark.parametrize("known", [True, False])
def test_an_integer_product_is_exact_beyond_what_f32_holds(known, precision):
    left, right = codes(0, np.uint8, 3, 1301) | 192, codes(1, np.int8, 1301, 5) | 64
    right[:, 0], zeros = 127, np.array([-128, 0, 5, -7, 100], np.int8)
    given, weights = ("", {"b": right}) if known else (", int8[1301, 5] b", {})
    text = f"g (uint8[3, 1301] a{given}) => (int32[3, 5] y) {{ y = MatMulInteger(a, b, za, zb) }}"
    model = model_of(text, za=np.uint8(1), zb=zeros, **weights)
    wanted = (left.astype(np.int64) - 1) @ (right.astype(np.int64) - zeros)
    assert wanted.max() > 2**26
    program = tw.compile(model, precision=precision, tiles=4)
    assert np.array_equal(program(left) if known else program(left, right), wanted)


@pytest.mark.parametrize(
    ("left", "right"), [((2, 3, 300), (2, 300, 4)), ((300,), (2, 300, 4)), ((2, 3, 5), (5,))]
)
def test_integer_products_of_batches_and_vectors(left, right):
    a, b = codes(0, np.int8, *left), codes(1, np.uint8, *right)
    model = model_of(
        f"g (int8{list(left)} a, uint8{list(right)} b) => (int32[] y) {{ y = MatMulInteger(a, b) }}"
    )
    assert np.array_equal(tw.compile(model, tiles=2)(a, b), a.astype(np.int64) @ b.astype(np.int64))


@pytest.mark.parametrize("group", [1, 2, 64])
def test_an_integer_convolution_pads_with_its_zero_point(group):
    x, weights = codes(0, np.uint8, 1, 64, 5, 5), codes(1, np.uint8, 64, 64 // group, 3, 3)
    text = f"""g (uint8[1, 64, 5, 5] x) => (int32[] y) {{
        y = ConvInteger <pads = [1, 0, 1, 2], strides = [2, 1], group = {group}> (x, w, zx, zw) }}"""
    model = model_of(text, w=weights, zx=np.uint8(9), zw=np.uint8(200))
    assert np.array_equal(tw.compile(model, precision="f16", tiles=4)(x), by_onnx_runtime(model, x=x)[0])


def test_integer_layers_that_do_not_fit_expanded_stay_packed_and_exact():
    steps = "".join(
        f"s{i} = MatMulInteger(x{i}, w{i}, zero) m{i} = Mod(s{i}, n) x{i + 1} = Cast <to = 2> (m{i})\n"
        for i in range(5)
    )
    weights = {f"w{i}": codes(i, np.int8, 256, 256) for i in range(5)}
    text = f"g (uint8[2, 256] x0) => (uint8[2, 256] x5) {{ {steps} }}"
    program = tw.compile(model_of(text, zero=np.uint8(3), n=np.int32(251), **weights), tiles=2)
    wanted = x = codes(9, np.uint8, 2, 256)
    for matrix in weights.values():
        wanted = (wanted.astype(np.int64) - 3) @ matrix % 251
    assert np.array_equal(program(x), wanted)
    assert program.report("summary")["weight_storage"] == "packed"
    assert program.report("summary")["weight_bytes"] <= 1.2 * 5 * 256**2


def test_a_table_of_bytes_that_does_not_fit_as_words_stays_packed():
    table = codes(0, np.uint8, 5000, 64)
    text = "g (int64[3] x) => (float[3, 64] y) { rows = Gather(table, x) y = DequantizeLinear(rows, s, z) }"
    model = model_of(text, table=table, s=np.float32(0.01), z=np.uint8(120))
    program, x = tw.compile(model, tiles=2), np.array([0, 4999, -7])
    assert np.array_equal(program(x), by_onnx_runtime(model, x=x)[0])
    assert program.report("summary")["weight_bytes"] <= 1.2 * table.size


@pytest.mark.parametrize(
    ("bits", "block", "zeros"), [(4, 32, "none"), (4, 16, "packed"), (4, 32, "float"), (8, 64, "packed")]
)
def test_matmul_n_bits_expanded_and_packed(bits, block, zeros, tmp_path):
    inner, blocks = 150, -(-150 // block)
    weights = {"b": codes(0, np.uint8, 24, blocks, block * bits // 8), "s": normal(1, 24, blocks) / 50}
    if zeros != "none":
        packed = codes(2, np.uint8, 24, -(-blocks * bits // 8))
        weights["z"] = packed if zeros == "packed" else normal(2, 24, blocks) + 8
    text = f"""g (float[3, {inner}] x) => (float[3, 24] y) {{ y = com.microsoft.MatMulNBits
        <K = {inner}, N = 24, bits = {bits}, block_size = {block}> (x, {", ".join(weights)}) }}"""
    model, x = with_own_operators(model_of(text, **weights)), normal(3, 3, inner)
    assert_agrees(model, x, 0.9999999)
    (tmp_path / "plan.toml").write_text("version = 1\n[matmul.y]\npacked = true")
    program = assert_agrees(model, x, 0.999999, plan=tmp_path / "plan.toml")
    assert f"int{bits} in groups of" in " ".join(program.report("summary")["notes"])


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_what_the_four_bit_quantiser_writes(form):
    text = "g (int64[5] x) => (float[5, 32] y) { rows = Gather(table, x) y = MatMul(rows, w) }"
    model = model_of(text, 21, table=normal(0, 40, 64), w=normal(1, 64, 32))
    model.ir_version = 10
    kinds = ("MatMul",) if form is QuantFormat.QDQ else ("MatMul", "Gather")
    quantiser = MatMulNBitsQuantizer(model, block_size=32, quant_format=form, op_types_to_quantize=kinds)
    quantiser.process()
    assert_agrees(quantiser.model.model, np.array([0, 39, 7, 7, 2]), 0.9999999)


def test_the_fused_dynamic_product():
    text = """g (float[2, 3, 40] x) => (float[2, 3, 8] y) {
        y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, bias) }"""
    weights = {"w": codes(0, np.uint8, 40, 8), "s": np.abs(normal(1, 8)) / 99, "z": codes(2, np.uint8, 8)}
    model = with_own_operators(model_of(text, **weights, bias=normal(3, 8)))
    for x in (normal(4, 2, 3, 40), np.zeros((2, 3, 40), np.float32)):
        assert_agrees(model, x, 0.999999)


@pytest.mark.parametrize(
    "node",
    [
        "QLinearWhere(c, x, s, z, w, t, z, t, z)",
        "MatMulIntegerToFloat(x, w, s, t, z)",
        "QGemm <alpha = 0.5, transA = 1> (x, s, z, w, t, z)",
        "QLinearSoftmax <axis = 0, opset = 13> (x, s, z, step, z)",
        "DequantizeLinear(x, s, z)",
    ],
)
def test_onnx_runtimes_other_operators(node):
    numbers = {"s": np.float32(0.02), "t": np.float32(0.03), "step": np.float32(1 / 256), "z": np.uint8(7)}
    weights = {"w": codes(0, np.uint8, 6, 6), "c": codes(1, np.uint8, 6, 6) > 128}
    result = "uint8" if "QLinear" in node else "float"
    text = f"g (uint8[6, 6] x) => ({result}[6, 6] y) {{ y = com.microsoft.{node} }}"
    model, x = with_own_operators(model_of(text, **numbers, **weights)), codes(2, np.uint8, 6, 6)
    got, (wanted,) = tw.compile(model, tiles=2)(x), by_onnx_runtime(model, x=x)
    assert got.dtype == wanted.dtype
    np.testing.assert_allclose(got.astype(float), wanted, rtol=1e-5, atol=1 if "Softmax" in node else 0)


def test_operands_that_would_not_be_exact_are_refused():
    model = model_of("g (int16[2, 4] a, int8[4, 2] b) => (int32[2, 2] y) { y = MatMulInteger(a, b) }")
    with pytest.raises(tw.UnsupportedError, match="MatMulInteger: operands of the type int16"):
        tw.compile(model, tiles=2)


@pytest.mark.parametrize(("directions", "per_channel"), [(1, False), (2, True)])
def test_an_lstm_from_the_dynamic_quantiser(directions, per_channel, tmp_path):
    rng, direction = np.random.default_rng(0), "forward" if directions == 1 else "bidirectional"
    shapes = {"w": (directions, 32, 6), "r": (directions, 32, 8), "b": (directions, 64)}
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        tagger (float[5, 2, 6] x) => (float[5, {directions}, 2, 8] y, float[{directions}, 2, 8] last) {{
            y, last = LSTM <hidden_size = 8, direction = "{direction}"> (x, w, r, b)
        }}"""
    )
    for name, shape in shapes.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(rng.normal(size=shape).astype("f4"), name)
        )
    quantization.quantize_dynamic(model, tmp_path / "q.onnx", per_channel=per_channel, reduce_range=True)
    model, x = onnx.load(tmp_path / "q.onnx"), rng.normal(size=(5, 2, 6)).astype("f4")
    assert model.graph.node[0].op_type == "DynamicQuantizeLSTM"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each thread would round its own share of the batch
    wanted = onnxruntime.InferenceSession(tmp_path / "q.onnx", options).run(None, {"x": x})
    for ours, theirs in zip(tw.compile(model, tiles=4, effort=0).run(x).outputs, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
