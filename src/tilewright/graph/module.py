"""A whole model: one or more entry points, and the state that they share.

The Graph stays pure. State is a block's last inputs, and its next values are the block's last outputs, so
passes treat it as they treat any other value:

    step(x; cache) -> (y; cache')        the chip keeps cache' as the next run's cache
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.errors import InputError
from tilewright.graph.ir import Block, State

MAIN = "main"
"""The name of a model's entry point, if it has only one."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One way into a model. `state` gives the index in the module of each state that the block has."""

    name: str
    block: Block
    output_names: tuple[str, ...]
    state: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Module:
    entries: tuple[Entry, ...]
    state: tuple[State, ...] = ()

    @staticmethod
    def of(blocks: Mapping[str, tuple[Block, Sequence[str]]]) -> "Module":
        """From each entry point's block and the names of its outputs. State with one key is shared."""
        shared: dict[Hashable, State] = {}
        entries = []
        for name, (block, output_names) in blocks.items():
            for state in block.state:
                _require_alike(shared.setdefault(state.key, state), state)
            numbers = {key: number for number, key in enumerate(shared)}
            indices = tuple(numbers[state.key] for state in block.state)
            entries.append(Entry(name, block, tuple(output_names), indices))
        return Module(tuple(entries), tuple(shared.values()))

    @property
    def blocks(self) -> list[Block]:
        return [entry.block for entry in self.entries]

    def map(self, rewrite: Callable[[Block], Block]) -> "Module":
        """The module with each entry point's block rewritten."""
        return self.with_blocks([rewrite(entry.block) for entry in self.entries])

    def with_blocks(self, blocks: Sequence[Block]) -> "Module":
        """The module with other blocks, whose inputs and outputs are in the same order."""
        entries = [
            replace(entry, block=replace(block, state=tuple(self.state[i] for i in entry.state)))
            for entry, block in zip(self.entries, blocks, strict=True)
        ]
        return replace(self, entries=tuple(entries))

    def verify(self) -> None:
        for entry in self.entries:
            entry.block.verify()

    def __str__(self) -> str:
        lines = [f"state {state.name}: {state.type}" for state in self.state]
        return "\n".join(lines + [f"{entry.name}{entry.block}" for entry in self.entries])


def _require_alike(first: State, second: State) -> None:
    if first.type != second.type:
        raise InputError(
            f"the state {first.name} is {first.type} in one entry point and {second.type} in another"
        )
    if first is not second and not np.array_equal(first.initial, second.initial, equal_nan=True):
        raise InputError(f"the state {first.name} starts with different values in two entry points")
