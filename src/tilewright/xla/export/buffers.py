"""One tile's buffers as a BufferAssignmentProto: a single allocation, which is the tile's whole memory.

A buffer belongs to the instruction that caused it. That is the value's own, if it holds a value, an input
or weights. A copy, a partial sum or scratch belongs to the next result of its operation.
"""

from collections import defaultdict

import numpy as np

from tilewright.pipeline import Compiled
from tilewright.xla.export.emitter import Instruction
from tilewright.xla.export.module import Module
from tilewright.xla.schema import Message, message

ALLOC, FREE = 0, 1


def buffer_assignment(compiled: Compiled, module: Module, tile: int) -> Message:
    program = compiled.executable
    numbers = np.flatnonzero(program.buffers["tile"] == tile)
    buffers, owners = program.buffers[numbers], _owners(compiled, module, numbers.tolist())
    proto = message("BufferAssignmentProto")
    allocation = proto.buffer_allocations.add(size=program.target.memory.size)
    events = []
    for i, (buffer, owner) in enumerate(zip(buffers, owners, strict=True)):
        size, offset = int(buffer["size"]), int(buffer["address"]) - program.target.memory.start
        place = {"instruction_name": owner.proto.name, "instruction_id": owner.proto.id}
        proto.logical_buffers.add(id=i, size=size, defined_at=place)
        allocation.assigned.add(logical_buffer_id=i, offset=offset, size=size)
        events += [(buffer["first"], ALLOC, i), (buffer["last"], FREE, i)]
    trace = proto.heap_simulator_traces.add(whole_module_simulation=True)
    for _, kind, i in sorted(events):
        trace.events.add(
            kind=kind,
            buffer_id=i,
            computation_name=owners[i].computation,
            instruction_name=owners[i].proto.name,
        )
    return proto


def _owners(compiled: Compiled, module: Module, numbers: list[int]) -> list[Instruction]:
    program, known = compiled.executable, module.instructions
    given = {
        x.name or "constant": known[x] for x in known if x.data is not None or x in compiled.graph.inputs
    }
    by_origin = {node.origin[:2]: known[node.results[0]] for node in compiled.graph.walk()}
    results: dict[tuple[str, str], list[tuple[int, slice, Instruction]]] = defaultdict(list)
    for value, probe in compiled.probes.items():
        results[probe.place.tensor.storage.origin[:2]].append((probe.point, probe.buffer, known[value]))

    def owner(number: int) -> Instruction:
        buffer = program.buffers[number]
        origin = program.labels[buffer["label"]]
        later = [x for x in results[origin] if x[0] >= buffer["first"]]
        if later:
            return min(later, key=lambda x: (not x[1].start <= number < x[1].stop, x[0]))[2]
        return given.get(origin[0]) or by_origin.get(origin) or module.root

    return [owner(number) for number in numbers]
