"""The Graph that was planned, as a scheduled HloModuleProto.

It means what the reference does: between its parameters and its results, which have the model's types,
floats are F32. What the chip rounds a value to is a front-end attribute of its instruction.
"""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from tilewright.arrays import distinct
from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.numerics import DType
from tilewright.pipeline import Compiled
from tilewright.xla.export.emitter import Emitter, Instruction
from tilewright.xla.export.operations import emit
from tilewright.xla.schema import message

MOST_F32_WEIGHTS = 2**28
"""Beyond this many, F16 weights are stored as F16, since a message holds at most 2 GB."""


class Module:
    def __init__(self, compiled: Compiled, name: str) -> None:
        graph, model = compiled.graph, compiled.model
        self.proto = message("HloModuleProto", name=re.sub(r"[^A-Za-z0-9_.-]", "_", name))
        self.instructions: dict[Value, Instruction] = {}
        """Of each value that is computed, each input and each constant."""
        constants = {x for node in graph.walk() for x in node.operands if x.data is not None}
        self._halved = sum(distinct(x.data).size for x in constants if x.data is not None) > MOST_F32_WEIGHTS

        # State follows the arguments and the results, in the form in which the chip keeps it.
        inputs, outputs = (*model.arguments, *graph.state_inputs), (*model.results, *graph.state_outputs)
        e, arguments = Emitter(self.proto, "main", itertools.count(1)), []
        for number, (outer, inner) in enumerate(zip(inputs, graph.inputs, strict=True)):
            e.origin = Origin(outer.name)
            self.instructions[inner] = x = e.add(
                "parameter", outer.shape, outer.dtype.numpy.name, parameter_number=number
            )
            arguments.append(e.convert(x, inner.dtype.wide.name))
        results = [
            e.convert(x, outer.dtype.numpy.name)
            if outer.size
            else e.full(outer.shape, 0, outer.dtype.numpy.name)
            for x, outer in zip(self._block(e, graph, arguments), outputs, strict=True)
        ]
        self.root = results[0] if len(results) == 1 else e.gathered(results)
        self.proto.entry_computation_id, self.proto.entry_computation_name = e.finish(self.root), e.proto.name
        self.proto.host_program_shape.CopyFrom(e.proto.program_shape)

    def _block(self, e: Emitter, block: Block, arguments: Sequence[Instruction]) -> list[Instruction]:
        known = dict(zip(block.inputs, arguments, strict=True))

        def find(value: Value) -> Instruction:
            if value not in known:
                known[value] = self._constant(e, value)
            return known[value]

        for node in block.nodes:
            operands, e.origin = list(map(find, node.operands)), node.origin
            results = (
                self._loop(e, node, node.op, operands)
                if isinstance(node.op, ops.Repeat)
                else emit(node.op, e, *operands)
            )
            known.update(zip(node.results, results, strict=True))
            for value, x in zip(node.results, results, strict=True):
                self.instructions[value] = x
                if value.dtype is DType.F16 and not x.proto.frontend_attributes.map:
                    x.proto.frontend_attributes.map.add(key="tilewright.type", value=str(value.dtype))
        return list(map(find, block.outputs))

    def _constant(self, e: Emitter, value: Value) -> Instruction:
        assert value.data is not None
        stored, e.origin = distinct(value.data), Origin(value.name)
        axes = [axis for axis, size in enumerate(stored.shape) if size > 1]
        kind = value.dtype.numpy if self._halved else value.dtype.wide
        self.instructions[value] = x = e.constant(np.asarray(stored.squeeze(), kind))
        return e.broadcast(e.convert(x, value.dtype.wide.name), value.shape, axes)

    def _loop(
        self, e: Emitter, node: Node, loop: ops.Repeat, operands: list[Instruction]
    ) -> list[Instruction]:
        stacks = [e.full(x.shape, 0, x.dtype.wide.name) for x in node.results[loop.carried :]]

        def iterate(body: Emitter, index: Instruction, state: list[Instruction]) -> list[Instruction]:
            def at(stack: Instruction) -> list[Instruction]:
                return [index, *[zero] * (len(stack.shape) - 1)]

            zero, arguments, unwritten = (
                body.full((), 0, "int32"),
                state[: len(operands)],
                state[len(operands) :],
            )
            for i, x in enumerate(arguments):
                if loop.is_sliced(i):
                    sizes = (1, *x.shape[1:])
                    item = body.add("dynamic-slice", sizes, x.type, x, *at(x), dynamic_slice_sizes=sizes)
                    arguments[i] = body.reshape(item, sizes[1:])
            outputs = self._block(body, loop.body, arguments)
            written = [
                body.add(
                    "dynamic-update-slice", x.shape, x.type, x, body.reshape(item, (1, *item.shape)), *at(x)
                )
                for x, item in zip(unwritten, outputs[loop.carried :], strict=True)
            ]
            return [*outputs[: loop.carried], *state[loop.carried : len(operands)], *written]

        final = e.loop(loop.count, [*operands, *stacks], iterate)
        return final[: loop.carried] + final[len(operands) :]
