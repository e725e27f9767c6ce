"""How the chips of one program are joined: what crosses in each link phase, and which chips the host uses.

A chip's own Program says only what it offers and expects at each of its link phases. It names no other chip,
so chips that do the same work have the same Program. The wiring says where the bytes go.
"""

from typing import NamedTuple


class Message(NamedTuple):
    """Consecutive bytes of a value that one chip sends, and their place in a value that a chip receives.

    Offsets and sizes are multiples of 32 bytes. A chip's share of its own collective is a message to itself.
    """

    source: int
    sent: int  # which of the values that the source offers in this phase
    source_offset: int
    destination: int
    received: int  # which of the values that the destination expects in this phase
    destination_offset: int
    size: int


class Place(NamedTuple):
    """An input or an output of one chip."""

    chip: int
    port: int


class Wiring(NamedTuple):
    """One entry point of a program for several chips. A chip that lacks the entry point is idle in it."""

    name: str
    phases: tuple[tuple[Message, ...], ...]
    orders: tuple[tuple[int, ...], ...]  # for each chip, the phases that it enters, in the order of time
    inputs: tuple[tuple[Place, ...], ...]  # for each of the model's inputs, the one or more chips that get it
    outputs: tuple[Place, ...]  # for each of the model's outputs, where the host reads it
