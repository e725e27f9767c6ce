"""The rule for a `torch.library` operator that has been tied to a `tw.Kernel`."""

from typing import Any

import torch
from torch.fx import Node

from tilewright.arrays import Array
from tilewright.errors import UnsupportedError
from tilewright.frontends.pytorch.nodes import name_of
from tilewright.frontends.pytorch.rules import Result, Rule
from tilewright.graph import Graph, Value
from tilewright.graph.user_kernel import OPERATORS, check_operator


def tied_rule(node: Node) -> Rule | None:
    """The rule for a node, if its operator has a kernel."""
    kernel, operator = OPERATORS.get(name_of(node.target)), node.target
    if kernel is None:
        return None

    def on_arrays(*operands: Array) -> Array:
        assert callable(operator)
        try:
            with torch.no_grad():
                result: Array = operator(*map(torch.tensor, operands)).to(torch.float32).numpy()
        except Exception as error:
            cause = f"it failed on float32 tensors, so it cannot be compared with {kernel.name}: {error!r}"
            raise UnsupportedError(cause) from error
        return result

    def build(graph: Graph, result: Result, *operands: Any, **others: Any) -> Value:
        if others or len(result.shapes) != 1 or not all(isinstance(x, Value) for x in operands):
            raise UnsupportedError(f"for the kernel {kernel.name}, it must take only tensors and give one")
        value = graph.call(kernel, *operands)
        check_operator(kernel, on_arrays, operands[0].shape)
        return graph.reshape(value, result.shape)

    return Rule(build, "user", examines=False)
