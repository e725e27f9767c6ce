"""ONNX's `Scan` and `Loop`, on the simulated chip, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import by_onnx_runtime, model_of
from support import assert_close, loop_counts, normal

import tilewright as tw
from tilewright.frontends import import_model

ENDLESS = np.iinfo(np.int64).max


def compared(model, *runs):
    """The counts of the program's loops, once it has agreed with ONNX Runtime on each of the inputs."""
    program = tw.compile(model, tiles=4, effort=0)
    for inputs in runs:
        for got, wanted in zip(program.run(**inputs).outputs, by_onnx_runtime(model, **inputs), strict=True):
            assert_close(got, wanted)
    return loop_counts(program)


def test_a_scan_with_its_own_axes_and_directions():
    text = """net (float[3] first, float[3, 7] a, float[7, 3] b) => (last, ys, signs) {
        last, ys, signs = Scan <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1, 0], scan_output_directions = [1, 0],
            body = step (float[3] h, float[3] p, float[3] q) => (float[3] next, float[3] y, bool[3] sign) {
                turned = MatMul(h, w) sum = Add(turned, p) next = Tanh(sum) y = Mul(next, q) sign = Less(p, q)
            }
        > (first, a, b)
    }"""
    inputs = {"first": normal(3), "a": normal(3, 7), "b": normal(7, 3)}
    assert compared(model_of(text, w=normal(3, 3)), inputs) == [7]


def loop(body, bound=6, results="y", condition="yes", state="float[2]"):
    """The body makes `more` and `next` from `i`, `going` and `h`. It may stack `item`."""
    stacked = ", float[2] item" if "," in results else ""
    text = f"""net (float[2] x, bool go) => ({results}) {{
        {results} = Loop <
            body = step (int64 i, bool going, {state} h) => (bool more, {state} next{stacked}) {{ {body} }}
        > (bound, {condition}, x)
    }}"""
    numbers = {"bound": np.array(bound), "three": np.array(3), "first": np.array([0]), "yes": np.array(True)}
    return model_of(text, rows=normal(6, 2), limit=np.array(20, "f"), **numbers)


def given(*x, go=True):
    return {"x": np.float32(x), "go": np.array(go)}


COUNTED = "more = Identity(going) row = Gather(rows, i) next = Add(h, row) item = Mul(next, x)"
DOUBLING = "next = Add(h, h) most = ReduceMax <keepdims = 0> (next) more = Less(most, limit) item = Neg(h)"
UP_TO_THREE = "more = Less(i, three) next = Add(h, h) item = Neg(h)"


@pytest.mark.parametrize("condition", ["yes", '""'])
def test_a_counted_loop_is_stored_once(condition):
    assert compared(loop(COUNTED, results="y, items", condition=condition), given(1, 2)) == [6]


def test_a_condition_on_data_holds_the_state():
    runs = given(1, 3), given(30, 0), given(0.01, 0), given(1, 3, go=False)
    assert compared(loop(DOUBLING, condition="go"), *runs) == [6]
    assert compared(loop(DOUBLING), *runs) == [6]


def test_a_loop_may_never_run():
    assert compared(loop(COUNTED, bound=0), given(1, 2)) == []


@pytest.mark.parametrize("bound", [2, 6, ENDLESS])
def test_a_condition_on_the_counter_gives_a_stack_its_length(bound):
    compared(loop(UP_TO_THREE, bound, "y, items"), given(1, 2))


def test_a_body_whose_shapes_change_is_written_out():
    growing = "more = Identity(going) half = Sigmoid(h) next = Concat <axis = 0> (h, half)"
    compared(loop(growing, 3, state="float[n]"), given(1, 2))
    sliced = """more = Identity(going) start = Unsqueeze(i, first) stop = Add(start, three)
        some = Slice(rows, start, stop) sum = ReduceSum <keepdims = 0> (some, first) next = Mul(h, sum)"""
    compared(loop(sliced), given(1, 2))


def test_loops_within_loops():
    inner = """more = Identity(going) next = Loop <
        body = inner (int64 j, bool on, float[2] g) => (bool still, float[2] after) {
            still = Identity(on) row = Gather(rows, i) sum = Add(g, row) after = Sin(sum)
        }
    > (three, yes, h)"""
    assert compared(loop(inner), given(1, 2)) == [6, 3]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            loop(DOUBLING, results="y, items"),
            "Loop: a condition that depends on data, and so decides the length",
        ),
        (loop(DOUBLING, ENDLESS), "Loop: a condition that depends on data, without a bound"),
        (loop(DOUBLING, condition='""'), "Loop: a condition in the body alone"),
        (
            loop(COUNTED, results="y, items", condition="go"),
            "Loop: a first condition that depends on the input go",
        ),
        (loop(COUNTED, 0, "y, items"), "Loop: a stacked result of no iterations"),
        (loop("more = Identity(going) next = RandomNormalLike(h)"), "RandomNormalLike"),
    ],
)
def test_what_cannot_be_right_is_refused(model, message):
    with pytest.raises(tw.UnsupportedError, match=message):
        import_model(model)


def test_a_body_with_the_wrong_inputs_is_named():
    text = "net (float[2] x) => (y) { y = Loop <body = step (i) => (i) { }> (bound, yes, x) }"
    with pytest.raises(tw.InputError, match="the Loop node y is malformed"):
        import_model(model_of(text, bound=np.array(2), yes=np.array(True)))
