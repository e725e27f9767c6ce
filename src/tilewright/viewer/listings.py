"""Assembly kernels' listings with their cycles by line.

For each kernel of each operation, the longest call is run in the emulator. It has its real addresses and its
tile's constants. A profile is made without inputs, so the other operands are seeded random numbers, or zeros
if they are integers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.assembly import Fault, Tile
from tilewright.assembly.profile import ProfileLine
from tilewright.errors import InputError
from tilewright.kernels import Calls
from tilewright.kernels.assembled import ENTRY, Assembled
from tilewright.numerics import DType, encode
from tilewright.program import Executable, Role
from tilewright.program.program import ABSENT


def listings(program: Executable) -> dict[str, Any] | None:
    """The profiled calls, and the sources that they refer to by number. None if no kernel has assembly."""
    longest: dict[tuple[str, str], tuple[Assembled, Calls, int]] = {}
    for site, step in program.supersteps():
        for batch in step.batches:
            if isinstance(batch.kernel, Assembled) and len(batch.calls):
                call = batch.calls[[batch.calls["cycles"].argmax()]]
                key = batch.kernel.labels(call, program.target.memory)[0], program.labels[batch.label][0]
                if key not in longest or call["cycles"] > longest[key][1]["cycles"]:
                    longest[key] = batch.kernel, call, site.number
    sources: dict[str, int] = {}
    listed = [
        {
            "kernel": name,
            "operation": operation,
            "superstep": superstep,
            "tile": int(call["tile"][0]),
            "sizes": {size: int(values[0]) for size, values in kernel.sizes(call).items()},
            "price": int(call["cycles"][0]),
        }
        | _listing(program, kernel, call, sources)
        for (name, operation), (kernel, call, superstep) in longest.items()
    ]
    return {"calls": listed, "sources": list(sources)} if listed else None


def _listing(program: Executable, kernel: Assembled, call: Calls, sources: dict[str, int]) -> dict[str, Any]:
    """The lines that a call ran, and the number of their source, which is added to `sources` if new."""
    try:
        lines = _emulated_lines(program, kernel, call)
    except (Fault, InputError) as error:
        return {"lines": [], "problem": str(error)}
    source = kernel.source()
    whole = source.split("\n")
    # A user's kernel keeps only the lines of its instructions, which are numbered in its own file.
    in_source = all(x.line <= len(whole) and whole[x.line - 1].strip() == x.text for x in lines if x.line)
    return {"lines": lines, "source": sources.setdefault(source, len(sources)) if in_source else None}


def _emulated_lines(program: Executable, kernel: Assembled, call: Calls) -> Sequence[ProfileLine]:
    memory, code, residents = program.target.memory, kernel.code(), program.residents
    tile = Tile(code)
    tile.write(memory.start, bytes(code.origin - memory.start))
    tile.write(code.end, bytes(memory.end - code.end))
    _write_random_operands(tile, kernel, call)
    on_tile = residents[residents["tile"] == call["tile"][0]]
    constants = on_tile[(on_tile["role"] == Role.CONSTANT) & (on_tile["image"] != ABSENT)]
    for address, size, start in constants[["address", "size", "image"]].tolist():
        tile.write(address, np.asarray(program.image[start : start + size]))
    tile.call(ENTRY, *kernel.argument_words(call)[0].tolist())
    return tile.profile().lines


def _write_random_operands(tile: Tile, kernel: Assembled, call: Calls) -> None:
    """Some kernels take a shorter path through equal values, so zeros would make them look too fast."""
    random, sizes = np.random.default_rng(0), kernel.sizes(call)
    for operand, address in zip(kernel.operands, call["address"][0].tolist(), strict=False):
        if operand.dtype in (DType.F32, DType.F16, DType.FP8) and operand.shape is not None:
            count = int(operand.bytes(sizes).max()) // operand.dtype.bytes
            tile.write(address, encode(random.standard_normal(count, np.float32), operand.dtype)[0])
