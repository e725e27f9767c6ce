"""What a Graph needs of memory whatever its plan, so that a hopeless one is refused at once."""

from tilewright.errors import DoesNotFitError
from tilewright.graph import Block, Value, ops
from tilewright.graph.passes.rewrite import distinct
from tilewright.numerics import DType
from tilewright.target import Target


def working_bytes(block: Block, target: Target) -> int:
    """What is left of a tile when the weights are spread evenly. Raises if that cannot be enough."""
    capacity, weights = target.memory.data_bytes * target.tiles, _weight_bytes(block)
    chip = f"{target.tiles:,} tile{'s have' if target.tiles > 1 else ' has'} {capacity:,} for data"
    advice = "Use more tiles, a smaller model or batch, or a lower precision"
    if weights > capacity:
        raise DoesNotFitError(
            f"the model does not fit: its weights take {weights:,} bytes, and {chip}. {advice}",
            {"cause": "weights", "needed": weights, "available": capacity},
        )
    tensors = [(f"the input {value.name}", value) for value in block.inputs]
    tensors += [(f"the output {value.name}", value) for value in block.outputs if value.data is None]
    computed = [node for node in block.walk() if not isinstance(node.op, ops.Reindex)]
    tensors = [
        (f"the result of {node.origin}", value) for node in computed for value in node.results
    ] + tensors
    for name, value in tensors:
        if (needed := value.size * value.dtype.bytes) > capacity - weights:
            raise DoesNotFitError(
                f"the model does not fit: {name} is {value.type} and takes {needed:,} bytes; {chip}, "
                f"of which the weights take {weights:,}. {advice}",
                {"cause": "tensor", "tensor": name, "needed": needed, "available": capacity - weights},
            )
    return (capacity - weights) // target.tiles


def _weight_bytes(block: Block) -> int:
    total = 0
    for node in block.nodes:
        for position, x in enumerate(node.operands):
            if x.data is not None and block.users[x][0] is node:
                inner = node.op.body if isinstance(node.op, ops.Repeat) else block
                total += (
                    distinct(x.data).size
                    * _stored_as(inner, x if inner is block else inner.inputs[position]).bytes
                )
        total += sum(map(_weight_bytes, node.op.blocks))
    return total


def _stored_as(block: Block, value: Value) -> DType:
    user = block.sole_user(value)
    if user and isinstance(user.op, ops.Reindex):
        return _stored_as(block, user.results[0])
    return DType.FP8 if user and isinstance(user.op, ops.MatMul) and user.op.scales else value.dtype
