import numpy as np
import pytest
from support import normal

import tilewright as tw


def test_weights_that_do_not_fit():
    with pytest.raises(
        tw.DoesNotFitError, match="weights take 2,097,152 bytes, and 2 tiles have 1,128,592"
    ) as caught:
        tw.compile("gemm", tiles=2)
    assert caught.value.report["cause"] == "size"


def test_a_tensor_that_does_not_fit():
    g = tw.Graph()
    with g.named("outer"):
        g.output(g.matmul(g.input("a", (20000, 1)), g.input("b", (1, 20000))))
    with pytest.raises(
        tw.DoesNotFitError,
        match=r"outer \(test_errors.py:\d+\) is f32\[20000, 20000\] and takes 1,600,000,000 bytes",
    ):
        tw.compile(g)


def test_tensors_that_do_not_fit_together():
    g = tw.Graph()
    g.output(g.map("add", g.input("a", (120_000,)), g.input("b", (120_000,))))
    with pytest.raises(
        tw.DoesNotFitError,
        match=r"(?s)tile 0 needs 720,000 bytes at once.*but has 564,296.*add1 \(test_errors",
    ):
        tw.compile(g, tiles=2)


def test_code_that_does_not_fit():
    g = tw.Graph()
    x = g.input("x", (2,))
    for _ in range(1300):
        x = g.map("sin", x)
    g.output(x)
    with pytest.raises(tw.DoesNotFitError, match="bytes for code and exchange rows"):
        tw.compile(g, precision="f16", tiles=1)


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ([normal(37, 47)], {}, r"x must have the shape \[37, 48\], but has \[37, 47\]"),
        ([np.ones((37, 48), np.int64)], {}, "floating-point numbers, but its type is int64"),
        (["cat.png"], {}, "its type is str"),
        ([[[1.0], [1.0, 2.0]]], {}, "must be an array"),
        ([], {}, "x is missing"),
        ([1, 2], {}, r"takes 1 input \(x\), but was given 2"),
        ([], {"y": 1}, "none is named 'y'"),
    ],
)
def test_a_wrong_input(small_program, args, kwargs, cause):
    with pytest.raises(tw.InputError, match=cause):
        small_program(*args, **kwargs)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("siglip", {}, "no model or file named 'siglip'.*siglip-so400m"),
        ({"weight": 1}, {}, "state dict"),
        (3, {}, "not int"),
        ("gemm", {"precision": "int8"}, "precision must be one of"),
        ("gemm", {"effort": 4}, "effort must be"),
        ("gemm", {"dims": {"q": 3}}, "no size named 'q'; it has m=1024"),
        ("gemm", {"dims": {"m": 0}}, "at least 1"),
        ("gemm", {"example_inputs": (normal(2, 2),)}, "must have the shape"),
        ("siglip-so400m", {"dims": {"heads": 7}}, "multiple of heads"),
        ("missing.twp", {}, "cannot read missing.twp"),
        ("missing.twp", {"tiles": 3}, "already compiled"),
    ],
)
def test_a_wrong_call(model, options, cause):
    with pytest.raises(tw.InputError, match=cause):
        tw.compile(model, **options)


def test_a_weight_too_large_for_f16_is_named():
    g = tw.Graph()
    g.output(g.matmul(g.input("x", (2, 2)), g.constant([[1e5, 0], [0, 1]], "layer.weight")))
    with pytest.warns(tw.SaturationWarning, match=r"1 values of the constant layer\.weight"):
        tw.compile(g, precision="f16", tiles=1)
