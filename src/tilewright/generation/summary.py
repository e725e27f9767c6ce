"""A generator's headline figures."""

from typing import Any

import numpy as np

from tilewright.api import Program
from tilewright.program import Executable, Role
from tilewright.program.provenance import GeneratorShape
from tilewright.target import WORD

HOST_SECONDS, HOST_BYTES_A_SECOND = 10e-6, 5.5e9
"""What reading from the chip costs the host. The first is fitted to runs on a Bow that Graphcore Research
published, and the second is Graphcore's figure. Neither has been measured on a C600."""

HOST_NOTE = (
    "Tokens a second include 10 µs a step for the host's read, which is extrapolated from other machines."
)


def summarise(
    program: Program, shape: GeneratorShape, first_token_cycles: int, cycles_per_token: int
) -> dict[str, Any]:
    """The summary of `decode`, with the figures of generation."""
    summaries: dict[str, dict[str, Any]] = {
        name: program.entry(name).report("summary") for name in program.entries
    }
    decode, executable = summaries["decode"], program.entry("decode")._executable
    (batch,), target = executable.outputs[0].shape, executable.target
    seconds = cycles_per_token / target.clock_hz + HOST_SECONDS + batch * WORD / HOST_BYTES_A_SECOND
    fullest = max(summaries.values(), key=lambda summary: summary["peak_tile_bytes"])
    notes = dict.fromkeys(note for summary in summaries.values() for note in summary["notes"])
    growing, fixed = _cache_bytes(executable, "cache"), _cache_bytes(executable, "cross")
    spare = (target.memory.size - fullest["peak_tile_bytes"]) * target.tiles
    longest = shape.context + int(spare * shape.context / growing)
    return decode | {
        "context": shape.context,
        "batch": batch,
        "entry_cycles": {name: summary["cycles"] for name, summary in summaries.items()},
        "first_token_cycles": first_token_cycles,
        "first_token_milliseconds": 1000 * first_token_cycles / target.clock_hz,
        "cycles_per_token": cycles_per_token,
        "tokens_per_second": batch / seconds,
        "cache_bytes": growing + fixed,
        "longest_context": min(longest, max(shape.position_limit or longest, shape.context)),
        "peak_tile_bytes": fullest["peak_tile_bytes"],
        "fullest_tile": fullest["fullest_tile"],
        "notes": [*notes, HOST_NOTE],
    }


def _cache_bytes(program: Executable, kind: str) -> int:
    """On all tiles, of the decoder's own `cache` or of that of `cross`-attention."""
    state = program.residents[program.residents["role"] == Role.STATE]
    labels = [number for number, (name, _) in enumerate(program.labels) if name.startswith(f"{kind}.")]
    return int(state["size"][np.isin(state["label"], labels)].sum(dtype=np.int64))
