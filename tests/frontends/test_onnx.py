import numpy as np
import onnx
import pytest
from command_line import figures, tilewright
from onnx_cases import node_cases, passes
from onnx_models import by_onnx_runtime, model_of
from support import assert_close, kernels_of, normal

import tilewright as tw
from tilewright import onnx_backend
from tilewright.frontends.onnx.rules import RULES


def linear():
    return model_of("net (float[batch, 24] x) => (float[batch, 40] y) { y = MatMul(x, w) }", w=normal(24, 40))


def test_one_of_onnxs_own_cases_passes_for_each_rule():
    """`make test-models` runs them all."""
    waiting = {name for name in RULES if "." not in name}  # ONNX has no cases for other domains
    for case in node_cases():
        if (
            (operator := case.model.graph.node[0].op_type) in waiting
            and len(case.model.graph.node) == 1
            and passes(case)
        ):
            waiting.remove(operator)
    assert not waiting


@pytest.mark.parametrize(
    "name",
    [
        "attention_4d_gqa_causal",
        "rotary_embedding",
        "logsoftmax_small_log_probability_float32_axis_0_expanded",
        "if",
        "tensorscatter",
    ],
)
def test_operators_that_are_defined_by_others_and_other_hard_cases(name):
    assert passes(next(case for case in node_cases() if case.name == f"test_{name}"))


def test_shape_arithmetic_folds_and_a_written_out_norm_is_recognised():
    model = model_of(
        """net (float[batch, 6, 16] x) => (float[batch, 96] y) <int64 zero = {0}, int64[1] rest = {-1},
                                                           float two = {2}, float epsilon = {1e-5}> {
            shape = Shape(x)
            size = Gather(shape, zero)
            count = Unsqueeze <axes = [0]> (size)
            flat = Concat <axis = 0> (count, rest)
            rows = Reshape(x, flat)
            mean = ReduceMean <axes = [-1]> (rows)
            centred = Sub(rows, mean)
            squares = Pow(centred, two)
            variance = ReduceMean <axes = [-1]> (squares)
            floored = Add(variance, epsilon)
            deviation = Sqrt(floored)
            y = Div(centred, deviation)
        }""",
        opset=11,
    )
    x = normal(3, 6, 16, scale=500)  # whose squares would overflow F16
    program = tw.compile(model, (x,), "f16", tiles=3)
    assert kernels_of(program) == ["layer_norm"]
    assert_close(program(x), by_onnx_runtime(model, x=x)[0], "f16")


def test_a_symbolic_axis_is_named_until_it_is_bound(tmp_path):
    onnx.save(linear(), path := tmp_path / "net.onnx")
    assert "leaves batch open: give --dim batch=N" in tilewright("run", path, status=2).stderr
    assert "it has batch" in tilewright("run", path, "--dim=bach=2", status=2).stderr
    found = figures("run", path, "--dim=batch=5", "--tiles=4")
    assert found["reference"] == "ONNX Runtime"
    assert found["output_cosines"]["y"] > 0.999999


def test_external_data_is_found_beside_the_model_and_named_when_it_is_gone(tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="net.data", size_threshold=0)
    assert_close(tw.compile(path, dims={"batch": 2}, tiles=4)(normal(2, 24)), normal(2, 24) @ normal(24, 40))
    with pytest.raises(tw.InputError, match=r"net\.data, which is not loaded"):
        tw.compile(onnx.load(path, load_external_data=False), dims={"batch": 2})
    (tmp_path / "net.data").unlink()
    with pytest.raises(tw.InputError, match=r"net\.data, which is missing"):
        tw.compile(path, dims={"batch": 2})


@pytest.mark.parametrize("content", [b"", b"This is my model.\n", linear().SerializeToString()[:900]])
def test_another_kind_of_file_gets_one_sentence(tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    assert "is not an ONNX model" in tilewright("compile", tmp_path / "net.onnx", status=2).stderr


def test_everything_unsupported_is_listed_at_once():
    model = model_of(
        """net (float[4, 4] x) => (float y, int64[2, n] z) {
            d = Det(x)
            y = own.Mystery(d)
            z = NonZero(x)
        }"""
    )
    with pytest.raises(tw.UnsupportedError, match=r"(?s)Det, at d.*own\.Mystery, at y.*NonZero, at z"):
        tw.compile(model)


def test_a_models_own_functions_take_their_callers_attributes_and_cannot_recur():
    text = """net (float[4] x) => (float[4] y) { y = own.Leak <slope = 0.5> (x) }
        <domain: "own", opset_import: ["" : 17, "own" : 1]> Leak <slope> (a) => (b) { b = %s (a) }"""
    program = tw.compile(model_of(text % "LeakyRelu <alpha: float = @slope>"), tiles=1)
    assert program(np.float32([-2, -1, 0, 3])).tolist() == [-1, -0.5, 0, 3]
    with pytest.raises(tw.UnsupportedError, match="nested more than 40 deep"):
        tw.compile(model_of(text % "own.Leak"))


def test_ids_are_looked_up_exactly_and_never_wrapped():
    model = model_of("net (int64[4] ids) => (float[4, 8] y) { y = Gather(table, ids) }", table=normal(97, 8))
    program, ids = tw.compile(model, tiles=4), np.array([5, 96, 1, 42])
    np.testing.assert_array_equal(program(ids), normal(97, 8)[ids])
    with pytest.raises(tw.InputError, match="holds 2147483648"):
        program(np.array([5, 2**31, 1, 42]))


def test_the_backend_fixes_shapes_that_are_inputs_but_not_data():
    model = model_of("net (float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }")
    prepared, x = onnx_backend.prepare(model), normal(6)
    for shape, data in (([2, 3], x), ([2, 3], -x), ([3, 2], x)):
        np.testing.assert_array_equal(prepared.run([data, np.array(shape)]).y, data.reshape(shape))
    assert len(prepared._programs) == 2
    with pytest.raises(tw.UnsupportedError, match="depends on the input shape"):
        tw.compile(model)
    (total,) = onnx_backend.run_node(onnx.helper.make_node("Add", ["a", "b"], ["c"]), [x, x])
    np.testing.assert_array_equal(total, 2 * x)


def assert_as_the_reference(model, inputs, precision):
    wanted = by_onnx_runtime(model, **inputs)
    for got, x in zip(
        tw.compile(model, inputs, precision, tiles=4).run(**inputs).outputs, wanted, strict=True
    ):
        assert_close(got, x, precision)


@pytest.mark.parametrize("precision", ["f16", "fp8"])
@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min, -65504, -np.inf])
def test_masked_attention_is_finite_and_right(fill, precision):
    text = """net (float[12, 16] x, bool[12, 12] allowed) => (float[12, 16] y) <float zero = {0}> {
        keys = Transpose(x)
        scores = MatMul(x, keys)
        mask = Where(allowed, zero, fill)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        y = MatMul(shares, x)
    }"""
    inputs = {"x": normal(12, 16, scale=0.5), "allowed": np.tri(12, dtype=bool)}
    assert_as_the_reference(model_of(text, fill=np.array(fill, np.float32)), inputs, precision)


@pytest.mark.parametrize("width", [1, 7, 17, 1473])
def test_padding_takes_no_part_in_rows_that_are_all_negative(width):
    text = """net (float[3, n] x) => (float[3, n] a, float[3, 1] b, float[3, 1] c) {
        a = Softmax(x)
        b = ReduceMax <axes = [1]> (x)
        c = ReduceMean <axes = [1]> (x)
    }"""
    assert_as_the_reference(model_of(text), {"x": -5 - np.abs(normal(3, width))}, "f16")


def test_empty_tensors():
    text = """net (float[0, 5] x, float[3, 0] a, float[0, 4] b) => (float[2, 5] y, float[3, 4] z)
              <int64[4] widths = {1, 0, 1, 0}, float fill = {3}> {
        y = Pad(x, widths, fill)
        z = MatMul(a, b)
    }"""
    assert_as_the_reference(
        model_of(text), {"x": normal(0, 5), "a": normal(3, 0), "b": normal(0, 4)}, "model"
    )


def test_a_tensor_that_cannot_fit_is_named():
    model = model_of(
        "net (float[20000, 1] a, float[1, 20000] b) => (float[20000, 20000] outer) { outer = MatMul(a, b) }"
    )
    with pytest.raises(
        tw.DoesNotFitError, match=r"outer \(MatMul\) is f32\[20000, 20000\] and takes 1,600,000,000"
    ):
        tw.compile(model)
