"""ONNX's own node tests, judged as its runner judges them."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import tilewright as tw
from tilewright import onnx_backend


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def passes(case):
    """False if it is refused. A wrong answer, or any other error, raises."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", tw.SaturationWarning)  # some cases overflow on purpose
                got = prepared.run(inputs)
            wanted = [
                onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
                for x in outputs
            ]
            Runner.assert_similar_outputs(wanted, got, case.rtol, case.atol)
    except tw.UnsupportedError:
        return False
    return True
