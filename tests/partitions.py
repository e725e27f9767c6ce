"""Cutting a Graph over chips, and running the chips' Graphs together in NumPy."""

import numpy as np

from tilewright.graph.builder import finish
from tilewright.graph.links import Link
from tilewright.graph.module import MAIN, Module
from tilewright.options import Options
from tilewright.partition.choosing import Cutter
from tilewright.pipeline import prepare_model
from tilewright.planner.choices import Cut
from tilewright.target import load_target

TARGET = load_target("bow", 16)


def prepared(**graphs):
    module = Module.of({name: finish(graph) for name, graph in graphs.items()})
    return prepare_model(module, Options("model", TARGET)).module


def cut(module, chips, ranks=1, room=2**40):
    cutter = Cutter(module, TARGET, None)
    return cutter.partition(cutter.best(Cut(chips, ranks), "auto", room))


class Chips:
    """The meaning of a Partition. Only its wiring carries values from one chip's Graph to another's."""

    def __init__(self, partition):
        self.partition = partition
        self.state = [{x: x.initial for x in module.state} for module in partition.modules]

    def run(self, *inputs, entry=MAIN):
        wiring = next(x for x in self.partition.wirings if x.name == entry)
        given = {place: x for places, x in zip(wiring.inputs, inputs, strict=True) for place in places}
        steppers, outputs, waiting = {}, {}, {}
        for chip, module in enumerate(self.partition.modules):
            for block in (x.block for x in module.entries if x.name == entry):
                block.verify()
                arguments = [given[chip, port] for port in range(len(block.arguments))]
                steppers[chip] = self._steps(chip, block, arguments, iter(wiring.orders[chip]), outputs)
                waiting[chip] = next(steppers[chip], None)
        while any(waiting.values()):
            for number, messages in enumerate(wiring.phases):
                members = [chip for chip, order in enumerate(wiring.orders) if number in order]
                if all(waiting[chip] and waiting[chip][0] == number for chip in members):
                    _deliver(messages, waiting)
                    waiting.update({chip: next(steppers[chip], None) for chip in members})
                    break
            else:
                raise AssertionError("the chips wait for each other")
        return [outputs[chip][port] for chip, port in wiring.outputs]

    def _steps(self, chip, block, arguments, phases, outputs):
        known = dict(zip(block.inputs, [*arguments, *map(self.state[chip].get, block.state)], strict=True))

        def read(value):
            return np.asarray(known[value] if value.data is None else value.data, value.dtype.wide)

        for node in block.nodes:
            operands = [read(x) for x in node.operands]
            if isinstance(node.op, Link):
                results = [np.zeros(x.shape, x.dtype.wide) for x in node.results]
                yield next(phases), operands, results, node
            else:
                with np.errstate(all="ignore"):
                    results = node.op.evaluate(*operands)
            known.update(zip(node.results, results, strict=True))
        outputs[chip] = [read(x) for x in block.results]
        self.state[chip].update(zip(block.state, map(read, block.state_outputs), strict=True))


def _deliver(messages, waiting):
    for message in messages:
        _, offered, _, node = waiting[message.source]
        width = node.operands[message.sent].dtype.bytes
        source, destination = message.source_offset // width, message.destination_offset // width
        count = message.size // width
        expected = waiting[message.destination][2][message.received]
        expected[destination : destination + count] = offered[message.sent][source : source + count]
