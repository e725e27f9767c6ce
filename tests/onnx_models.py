"""Small ONNX models from their text, and ONNX Runtime's results for them."""

import onnxruntime
from onnx import numpy_helper
from onnx.parser import parse_model


def model_of(text, opset=17, **weights):
    model = parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def session_of(model):
    """One that runs each node as it is written, on one thread."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def by_onnx_runtime(model, **inputs):
    return session_of(model).run(None, inputs)
