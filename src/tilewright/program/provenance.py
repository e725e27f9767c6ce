"""What a Program keeps of the model and the Plan that it came from. It is part of the program file."""

from typing import Any

import msgspec

from tilewright.diagram import Diagram


class Estimates(msgspec.Struct, frozen=True):
    """What the planner expected."""

    operations: dict[str, tuple[int, int]]  # cycles in all, and in exchanges with their barriers
    phases: dict[int, tuple[str, int, int, int]]  # the operation, a tile's most bytes and fragments, cycles


class GeneratorShape(msgspec.Struct, frozen=True):
    """What the host must know to drive a program that generates text."""

    context: int
    vocabulary: int
    position_limit: int | None  # the longest context that the model was made for
    end_tokens: tuple[int, ...]
    start_token: int | None  # the decoder's first token, if there is an encoder
    prompt_steps: int  # how many steps after that only complete the decoder's prompt


class PackedWeights(msgspec.Struct, frozen=True):
    """A matrix that stays packed on the tiles. In a loop, it is those of all the layers."""

    name: str
    format: str
    weights: int
    bytes: int
    error: float | None  # what packing changed, relative to the matrix's length; None if it has no values


class Provenance(msgspec.Struct, frozen=True):
    """The provenance of one entry point."""

    model: str
    precision: str
    output_types: tuple[str, ...]  # as the model has them, whatever the chip computes in
    classes: tuple[str, ...]
    notes: tuple[str, ...]
    fp8_share: float
    estimated_cycles: int
    estimates: Estimates
    plan: str  # the choices of the whole program, as TOML
    drawing: Diagram  # its tensors and steps
    fp8: tuple[dict[str, Any], ...] = ()  # what calibration found for each product
    multi_label: bool = False  # whether a sigmoid, and not a softmax, gives the classes' probabilities
    generator: GeneratorShape | None = None
    kept_in_f32: tuple[str, ...] = ()  # if the user kept any operations in F32: all that run in it
    weight_storage: str | None = None  # if the weights are quantised: "packed" or "expanded"
    packed_weights: tuple[PackedWeights, ...] = ()
