"""The judge's tolerances admit the chip's answers, and none of the wrong ones that a compiler has given."""

import numpy as np
import pytest

from differential.judge import AGREED, first_difference, judge, run_in_framework
from differential.programs import FLAVOURS, Program

NAN, INF = np.nan, np.inf


def given(p, numbers):
    return p.input_of(dict.fromkeys(FLAVOURS, np.array(numbers, p.dtype, ndmin=2)))


def written_softmax(x):
    terms = (x - x.max(axis=-1)).exp()
    return terms / terms.sum(axis=-1)


def with_mask(p, softmax):
    x = given(p, [1, 0, 2, 0])
    return softmax(x, x.equal(0))


def relu_after_dropout(p):
    zero = p.input_of(dict.fromkeys(FLAVOURS, np.zeros((), p.dtype)))
    return given(p, [-1, 1]).write_through_views(zero, writes=((("dropout",), "relu_"),), watcher="itself")


def doubled_image(p):
    image = given(p, [[[[-INF, 1, 1, 1]]]])
    return image.interpolate(size=(1, 8), mode="bilinear").slice(start=-2, step=1)


def nearest_item(p):
    ways = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return given(p, range(14)).resize(sizes=(1, 18), scales=None, **ways).slice(start=9, step=18)


CASES = {
    "a masked softmax": (
        "jax model",
        lambda p: with_mask(p, lambda x, mask: x.masked_softmax(mask.logical_not())),
        [0.225, 0, 0.610, 0],
    ),
    "a masked softmax, written out": (
        "torch f16",
        lambda p: with_mask(p, lambda x, mask: written_softmax(x.masked_fill(mask, -1e9))),
        [0.225, 0.083, 0.610, 0.083],
    ),
    "normalising zeros": ("torch f16", lambda p: given(p, [0] * 4).normalize() * 2, NAN),
    "a guard before GELU": (
        "jax model",
        lambda p: given(p, [NAN]).nan_to_num(limit=3e38).gelu(approximate="tanh"),
        NAN,
    ),
    "a write through dropout": ("torch model", relu_after_dropout, [-2, 2, -2, 2]),
    "a small factor after a product": (
        "torch f16",
        lambda p: given(p, [1e4] * 4) @ p.constant([[0.01]] * 4) * 1e-6,
        0,
    ),
    "a large factor before a softmax": (
        "torch f16",
        lambda p: (given(p, [0, 2.0**-13]) * 1e5 + p.constant([12.2, 0])).softmax(axis=-1),
        [0.985, 0.015],
    ),
    "a small factor of a half": ("torch half", lambda p: given(p, [60000]) * 1e-7, 0.0072),
    "a large zero point": (
        "onnx f16",
        lambda p: given(p, np.float16([-0.012, -0.007])).quantise(scale=0.001, zero=np.array(-20000, "h")),
        [-0.016, 0],
    ),
    "an old softmax of a constant": (
        "onnx model 11",
        lambda p: p.constant(np.zeros((1, 2, 2))).old_softmax(axis=1) * given(p, [1]),
        0.5,
    ),
    "resizing beside an infinity": ("torch model", doubled_image, NAN),
    "cropping and wrapping": (
        "torch model",
        lambda p: given(p, range(4)).pad(widths=(-1, 2), mode="circular", rank=2),
        [1, 2, 3, 0, 1],
    ),
    "a whole logarithm": ("torch model", lambda p: given(p, [2**15]).log2().floor(), 14),
    "dividing by zero": ("torch model", lambda p: given(p, [1]).floor_divide(given(p, [0])), NAN),
    "the nearest item": ("onnx model", nearest_item, 6),
    "a norm of equal values": (
        "torch model",
        lambda p: given(p, [0.1] * 768).layer_norm(p.constant(np.ones(768)), epsilon=1e-12),
        0.616,
    ),
}
"""The framework, the precision and perhaps an opset; the program; and a wrong answer to it."""


@pytest.mark.parametrize(("setting", "build", "wrong"), CASES.values(), ids=CASES)
def test_the_judge_admits_the_right_answer_and_not_a_wrong_one(setting, build, wrong):
    framework, precision, *opset = setting.split()
    p = Program(np.random.default_rng(0), framework)
    p.precision, p.dtype = ("model", np.dtype("e")) if precision == "half" else (precision, np.dtype("f"))
    p.opset, p.tiles = int(*opset or [21]), 2
    p.outputs.append(build(p).position)
    model, wanted = run_in_framework(p)
    (right,), (tolerance,) = wanted["ordinary"], p.tolerances("ordinary")
    assert first_difference(np.broadcast_to(np.float32(wrong), right.shape), right, tolerance)
    verdict = judge(p, model, wanted)
    assert verdict.outcome == AGREED, verdict.reason
