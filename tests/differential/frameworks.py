"""A Program as a model of PyTorch, JAX or ONNX, and as a function that runs it in that framework."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnx_models import session_of

from differential.operations import OPERATIONS


def _interpret(program, inputs, constant, number, apply):
    results = []
    for name, operands, options in program.steps:
        if name == "input":
            results.append(inputs[options["position"]])
        elif name == "constant":
            results.append(constant(options["data"]))
        elif name == "number":
            results.append(number(options["number"]))
        else:
            spelling = getattr(OPERATIONS[name], program.framework)
            results.append(apply(spelling, *(results[position] for position in operands), **options))
    return tuple(results[position] for position in program.outputs)


def _call(function, *operands, **options):
    return function(*operands, **options)


class InTorch:
    def __init__(self, program):
        class Model(torch.nn.Module):
            def forward(self, *inputs):
                return _interpret(program, inputs, lambda data: constants[id(data)], lambda x: x, _call)

        arrays = [step.options["data"] for step in program.steps if step.name == "constant"]
        constants = {id(data): torch.tensor(data) for data in arrays}
        self.model = Model().eval()

    def arguments(self, inputs):
        return tuple(map(torch.tensor, inputs))

    def run(self, inputs):
        return [x.numpy() for x in self.model(*self.arguments(inputs))]


class InJax:
    def __init__(self, program):
        self.model = lambda *inputs: _interpret(program, inputs, jnp.asarray, lambda x: x, _call)
        lowered = jax.jit(self.model).lower(*program.inputs["ordinary"])
        # XLA's algebra would turn x / c into x * (1 / c), even where 1 / c overflows a half.
        self._compiled = lowered.compile(
            {"xla_backend_optimization_level": 0, "xla_disable_hlo_passes": "algsimp"}
        )

    def arguments(self, inputs):
        return tuple(inputs)

    def run(self, inputs):
        return [np.asarray(x) for x in self._compiled(*inputs)]


class Nodes:
    """Collects an ONNX graph. Calling it adds a node, whose operands are names, arrays or Python numbers."""

    def __init__(self, opset, dtype):
        self.opset, self.dtype = opset, dtype
        self.nodes, self.initializers, self._serials = [], [], itertools.count()

    def __call__(self, operator, *operands, **attributes):
        inputs, name = [x if isinstance(x, str) else self.constant(x) for x in operands], self._name()
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, data):
        """A list is of int64, and a Python number has the model's type. Every other one is a node."""
        kind = self.dtype if isinstance(data, int | float) else np.int64 if isinstance(data, list) else None
        tensor = numpy_helper.from_array(np.array(data, kind), self._name())
        if len(self.nodes) % 2:
            return self("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def cast(self, x, dtype):
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def with_axes(self, operator, x, axes, since, **attributes):
        """`axes` became an input at the opset `since`."""
        if self.opset >= since:
            return self(operator, x, axes, **attributes)
        return self(operator, x, axes=axes, **attributes)

    def model(self, inputs, outputs):
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
        results = [onnx.ValueInfoProto(name=self("Identity", name)) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", declared, results, self.initializers)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def _name(self):
        return f"v{next(self._serials)}"


class InOnnx:
    def __init__(self, program):
        nodes = Nodes(program.opset, program.dtype)
        inputs = {f"x{position}": x for position, x in enumerate(program.inputs["ordinary"])}

        def apply(spelling, *operands, **options):
            return spelling(nodes, *operands, **options)

        outputs = _interpret(program, list(inputs), nodes.constant, lambda x: x, apply)
        self.model, self._names = nodes.model(inputs, outputs), list(inputs)
        self._session = session_of(self.model)

    def arguments(self, inputs):
        return tuple(inputs)

    def run(self, inputs):
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))


FRAMEWORKS = {"torch": InTorch, "jax": InJax, "onnx": InOnnx}
