"""Why a tile ran out of memory, in terms that a user can act on."""

import numpy as np

from tilewright.errors import DoesNotFitError
from tilewright.lowering.supersteps import Agenda
from tilewright.lowering.tasks import Buffer
from tilewright.native import Ints
from tilewright.program import Role
from tilewright.target import Target

LISTED = 4


def explain_shortage(agenda: Agenda, target: Target, code_end: Ints, tile: int) -> DoesNotFitError:
    memory = target.memory
    code, room = int(code_end[tile]) - memory.code_start, memory.region1 - memory.code_start
    if code > room:
        return DoesNotFitError(
            f"the model does not fit: tile {tile} needs {code:,} bytes for code and exchange rows, and only "
            f"{room:,} can hold code. Use more tiles or a smaller batch, or write repeated layers as a loop",
            {"cause": "code", "tile": tile, "needed": code, "available": room},
        )

    load = np.zeros(max(death for _, death in agenda.lifetimes.values()) + 1, np.int64)
    for buffer, (birth, death) in agenda.lifetimes.items():
        load[birth : death + 1] += buffer.sizes[tile]
    moment = int(load.argmax())
    live = [buffer for buffer, (birth, death) in agenda.lifetimes.items() if birth <= moment <= death]
    live = sorted((buffer for buffer in live if buffer.sizes[tile]), key=lambda buffer: -buffer.sizes[tile])
    needed, available = int(load[moment]), memory.size - memory.reserved - code
    weights = sum(int(buffer.sizes[tile]) for buffer in live if buffer.role is Role.CONSTANT)
    cause = "size" if needed > available else "packing"
    verdict = (
        "but has" if cause == "size" else "and no way was found to arrange them, under the chip's rules, in"
    )
    largest = "".join(f"\n  {buffer.sizes[tile]:>9,} bytes  {_describe(buffer)}" for buffer in live[:LISTED])
    return DoesNotFitError(
        f"the model does not fit: tile {tile} needs {needed:,} bytes at once ({weights:,} of them weights), "
        f"{verdict} {available:,}. Its largest tensors then are:{largest}\n"
        "Use more tiles, a smaller batch or a lower precision",
        {"cause": cause, "tile": tile, "needed": needed, "available": available},
    )


def _describe(buffer: Buffer) -> str:
    return f"{buffer.origin}: {buffer.tensor.layout if buffer.tensor else 'scratch for a move'}"
