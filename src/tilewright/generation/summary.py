"""A generator's headline figures."""

from typing import Any

import numpy as np

from tilewright.api import Program
from tilewright.program import Executable, Role
from tilewright.program.provenance import GeneratorShape
from tilewright.program.system import System
from tilewright.target.transfers import HOST_NOTE


def summarise(
    program: Program, shape: GeneratorShape, first_token_cycles: int, cycles_per_token: int
) -> dict[str, Any]:
    """The summary of `decode`, with the figures of generation."""
    summaries: dict[str, dict[str, Any]] = {
        name: program.entry(name).report("summary") for name in program.entries
    }
    decode, tables = summaries["decode"], program.entry("decode")._tables
    (batch,), target = tables.outputs[0].shape, tables.target
    chips = tables.chips if isinstance(tables, System) else (tables,)
    seconds = (cycles_per_token + decode["host_cycles"]) / target.clock_hz
    fullest = max(summaries.values(), key=lambda summary: summary["peak_tile_bytes"])
    notes = [note for summary in summaries.values() for note in summary["notes"]]
    peaks = np.max(
        [[x["peak_tile_bytes"] for x in each.get("per_chip", [each])] for each in summaries.values()], axis=0
    )
    growing = [_cache_bytes(chip, "cache") for chip in chips]
    fixed = [_cache_bytes(chip, "cross") for chip in chips]
    spare = (target.memory.size - peaks) * target.tiles
    # The first chip whose cache fills it sets the limit.
    more = min(int(room * shape.context / size) for room, size in zip(spare, growing, strict=True) if size)
    longest = shape.context + more
    memory = {x: fullest[x] for x in ("peak_tile_bytes", "fullest_tile", "fullest_chip") if x in fullest}
    figures: dict[str, Any] = {
        "context": shape.context,
        "batch": batch,
        "entry_cycles": {name: summary["cycles"] for name, summary in summaries.items()},
        "first_token_cycles": first_token_cycles,
        "first_token_milliseconds": 1000 * first_token_cycles / target.clock_hz,
        "cycles_per_token": cycles_per_token,
        "tokens_per_second": batch / seconds,
        "cache_bytes": sum(growing) + sum(fixed),
        "longest_context": min(longest, max(shape.position_limit or longest, shape.context)),
        "notes": list(dict.fromkeys([*notes, HOST_NOTE])),
        "kept_in_f32": list(dict.fromkeys(x for each in summaries.values() for x in each["kept_in_f32"])),
    }
    return decode | memory | figures


def _cache_bytes(program: Executable, kind: str) -> int:
    """On all tiles, of the decoder's own `cache` or of that of `cross`-attention."""
    state = program.residents[program.residents["role"] == Role.STATE]
    labels = [number for number, (name, _) in enumerate(program.labels) if name.startswith(f"{kind}.")]
    return int(state["size"][np.isin(state["label"], labels)].sum(dtype=np.int64))
