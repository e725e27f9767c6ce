"""A generator's headline figures."""

from typing import Any

import numpy as np

from tilewright.api import Program
from tilewright.program import Executable, Role
from tilewright.program.provenance import GeneratorShape
from tilewright.target.transfers import HOST_NOTE


def summarise(
    program: Program, shape: GeneratorShape, first_token_cycles: int, cycles_per_token: int
) -> dict[str, Any]:
    """The summary of `decode`, with the figures of generation."""
    summaries: dict[str, dict[str, Any]] = {
        name: program.entry(name).report("summary") for name in program.entries
    }
    decode, executable = summaries["decode"], program.entry("decode")._executable
    (batch,), target = executable.outputs[0].shape, executable.target
    seconds = (cycles_per_token + decode["host_cycles"]) / target.clock_hz
    fullest = max(summaries.values(), key=lambda summary: summary["peak_tile_bytes"])
    notes = [note for summary in summaries.values() for note in summary["notes"]]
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
        "notes": list(dict.fromkeys([*notes, HOST_NOTE])),
        "kept_in_f32": list(dict.fromkeys(x for each in summaries.values() for x in each["kept_in_f32"])),
    }


def _cache_bytes(program: Executable, kind: str) -> int:
    """On all tiles, of the decoder's own `cache` or of that of `cross`-attention."""
    state = program.residents[program.residents["role"] == Role.STATE]
    labels = [number for number, (name, _) in enumerate(program.labels) if name.startswith(f"{kind}.")]
    return int(state["size"][np.isin(state["label"], labels)].sum(dtype=np.int64))
