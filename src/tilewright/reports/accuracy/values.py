"""Step the chip and two evaluations of the Graph together, and compare each value that the chip holds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.graph import Block, Node, Origin, Value, ops
from tilewright.graph.products import rounded_values
from tilewright.graph.stepping import Step, steps
from tilewright.lowering.empty_ports import with_stand_ins
from tilewright.numerics import FP8_MAX, DType, decode, encode
from tilewright.numerics.errors import largest, relative_error, typical_error, typical_magnitude
from tilewright.pipeline import Compiled
from tilewright.planner.keys import name_operations
from tilewright.program import Iteration
from tilewright.simulator import Chip

Row = dict[str, Any]


class _Readings:
    """The chip's values. It runs only as far as it must, and what it passes on the way is kept."""

    def __init__(self, compiled: Compiled, chip: Chip) -> None:
        self._chip, self._events, self._probes = chip, chip.single_steps(), compiled.probes
        self._ports = {x: probe.port(chip.program) for x, probe in compiled.probes.items()}
        self._due: dict[int, list[Value]] = defaultdict(list)
        for value, probe in compiled.probes.items():
            self._due[probe.point].append(value)
        self._waiting: dict[tuple[Value, Iteration], Array] = {}
        self.clipped = Counter[tuple[str, Iteration]]()

    def take(self, value: Value, iteration: Iteration, scale: ops.Scale) -> Array | None:
        if value not in self._probes:
            return None
        while (value, iteration) not in self._waiting:
            event = next(self._events)
            for clipping, count in event.clipped.items():
                self.clipped[clipping.operation, event.iteration] += count
            for due in self._due[event.point]:
                self._waiting[due, event.iteration] = self._chip.read(self._ports[due])
        tensor, view = self._probes[value].place
        numbers = view.apply(decode(self._waiting.pop((value, iteration)), tensor.layout.dtype), value.shape)
        return (
            numbers * np.float32(2.0 ** scale[iteration[-1] if len(scale) > 1 else 0])
            if tensor.layout.dtype is DType.FP8
            else numbers
        )

    def finish(self) -> None:
        for _ in self._events:
            pass


def compare_values(compiled: Compiled, chip: Chip, inputs: Sequence[Array]) -> list[Row]:
    """A row for each value, in the Graph's order. A fused kernel has one row, under its last operation."""
    graph, given = compiled.graph, [*with_stand_ins(inputs), *(x.initial for x in compiled.graph.state)]
    chip.write_inputs(inputs)
    readings, rows, held = _Readings(compiled, chip), [], []
    for value, array in zip(graph.inputs, given, strict=True):
        codes, clipped = encode(array, value.dtype)
        held.append(decode(codes, value.dtype))
        rows.append(
            _row(Origin(value.name), "input", value.dtype, held[-1], array, array) | {"clipped": clipped}
        )

    loops = {
        inner: node.op
        for node in graph.walk()
        if isinstance(node.op, ops.Repeat)
        for inner in node.op.body.nodes
    }
    scales = {x: scale for block in _blocks(graph) for x, scale in rounded_values(block)}
    keys, names = name_operations(graph), dict[Value, str]()
    for exact, step in zip(steps(graph, given), steps(graph, held), strict=True):
        node, turn = step.node, step.iteration or 0
        origin, iteration = _place_of(node, loops.get(node), turn)
        viewed = node.operands[0] if isinstance(node.op, ops.Reindex) else None
        names.update(dict.fromkeys(node.results, names.get(viewed, viewed.name) if viewed else origin.name))
        for i, value in enumerate(node.results if not node.op.blocks else ()):
            if (got := readings.take(value, step.iterations, scales.get(value, (0,)))) is None:
                continue
            kind = f"{keys[node].kind} sums" if i else keys[node].kind
            in_fp8 = compiled.plan.choices[keys[node]].precision == "fp8" and isinstance(node.op, ops.MatMul)
            dtype = DType.FP8 if in_fp8 else compiled.probes[value].place.tensor.layout.dtype
            row = _row(origin, kind, dtype, got, step.results[i], exact.results[i])
            row |= {
                "iteration": iteration,
                "iterations": [] if iteration is None else [*step.iterations[:-1], iteration],
                "clipped": readings.clipped.pop((str(node.origin), step.iterations), 0),
            }
            if isinstance(node.op, ops.MatMul):
                row["operands"] = list(_operands(step, names, node.op.scales if in_fp8 else None))
            rows.append(row)
            step.results[i] = got
    readings.finish()
    return rows


def _blocks(graph: Block) -> list[Block]:
    return [graph, *(block for node in graph.walk() for block in node.op.blocks)]


def _place_of(node: Node, loop: ops.Repeat | None, turn: int) -> tuple[Origin, int | None]:
    """The node's origin and iteration. A loop that carries nothing comes from loop tiling, not layers."""
    if not loop:
        return node.origin, None
    iteration = loop.first + turn
    return node.origin._replace(name=node.origin.name_in(iteration if loop.carried else None)), iteration


def _row(origin: Origin, kind: str, dtype: DType, got: Array, own: Array, exact: Array) -> Row:
    got, own, exact = (np.asarray(x, np.float32 if dtype.is_float else np.float64) for x in (got, own, exact))
    return {
        "name": origin.name,
        "source": origin.source,
        "iteration": None,  # of the innermost loop
        "iterations": [],  # of each loop, the outermost first
        "operation": kind,
        "type": str(dtype),
        "shape": list(got.shape),
        "own_error": relative_error(got, own),
        "typical_error": typical_error(got, own),
        "accumulated_error": relative_error(got, exact),
        "largest": largest(own),
        "typical": typical_magnitude(own),
    }


def _operands(
    step: Step, names: dict[Value, str], scales: tuple[ops.Scale, ops.Scale] | None
) -> Iterator[Row]:
    for side, (value, array) in enumerate(zip(step.node.operands, step.operands, strict=True)):
        scale = scales[side][(step.iteration or 0) % len(scales[side])] if scales else None
        yield {
            "name": names.get(value, value.name),
            "scale": scale,
            "largest": largest(array),
            "typical": typical_magnitude(array),
            "beyond_range": 0 if scale is None else int((np.abs(array) > FP8_MAX * 2.0**scale).sum()),
        }
