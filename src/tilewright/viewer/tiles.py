"""What only a Program can tell the page: every tile's time and memory.

A loop's iterations differ only in when they begin, so a lap is an origin and one of a few patterns.
"""

from typing import Any

import numpy as np

from tilewright.arrays import Ints
from tilewright.program import Executable, Role, Superstep
from tilewright.program.timeline import Lap, call_spans, laps
from tilewright.target import WORD


def timeline_tables(program: Executable) -> dict[str, Any]:
    patterns: dict[bytes, int] = {}
    begins: list[Ints] = []
    listed = []
    for lap in laps(program):
        origin = int(lap.begins.min())
        pattern = patterns.setdefault((lap.calls_begin - origin).tobytes(), len(patterns))
        if pattern == len(begins):
            begins.append(lap.calls_begin - origin)
        listed.append(
            {
                "superstep": lap.number,
                "origin": origin,
                "pattern": pattern,
                "began": int(lap.begins.max()),
                "entry": int(lap.arrives.max()),
                "exit": int(lap.leaves.max()),
                "lateTile": int(lap.arrives.argmax()),
            }
        )
    return {"barrier": program.target.barrier, "laps": listed, "patterns": begins}


def call_tables(program: Executable) -> list[dict[str, Any]]:
    """Each superstep's calls and exchange, tile by tile."""
    some_lap = {lap.number: lap for lap in laps(program)}
    return [
        _calls(program, step) | _exchange(program, step, some_lap[site.number])
        for site, step in program.supersteps()
    ]


def _calls(program: Executable, step: Superstep) -> dict[str, Any]:
    """Every call, in order of tile and then of time. Its `kind` is an index into `kinds`."""
    tiles = program.target.tiles
    kinds, columns = [], [np.zeros((4, 0), np.int64)]
    for number, spans in enumerate(call_spans(program, step, np.zeros(tiles, np.int64))):
        operation, source = program.labels[spans.label]
        kinds.append({"kernel": spans.kernel, "operation": operation, "source": source})
        columns.append(np.stack([spans.tile, spans.start, spans.end, np.full_like(spans.tile, number)]))
    tile, start, end, kind = np.concatenate(columns, axis=1)
    order = np.lexsort((start, tile))
    counts = np.bincount(tile, minlength=tiles)
    return {"kinds": kinds, "counts": counts, "kind": kind[order], "cycles": (end - start)[order]}


def _exchange(program: Executable, step: Superstep, lap: Lap) -> dict[str, Any]:
    """Each tile's cycles after the barrier, which are the same in every lap, and its bytes."""
    if phase := step.exchange:
        ends = [(phase.src_tile, WORD * phase.words), (phase.dst_tile, WORD * phase.words[phase.transfer])]
    elif outside := step.off_chip:
        ends = [(pieces["tile"], pieces["size"]) for pieces in (outside.sent, outside.received)]
    else:
        return {"rows": None}
    sent, received = (np.bincount(tiles, sizes, program.target.tiles) for tiles, sizes in ends)
    return {
        "rows": lap.leaves - lap.arrives.max() - program.target.barrier,
        "sent": sent,
        "received": received,
    }


def memory_tables(program: Executable) -> dict[str, Any]:
    """The memory view's data. A *tensor* here is all tiles' buffers of one name, role and live range."""
    memory, buffers = program.target.memory, program.buffers
    keys = np.column_stack([buffers[name] for name in ("first", "last", "role", "label")])
    kinds, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    ordered = buffers[np.argsort(which.ravel(), kind="stable")]
    tensors = [
        {
            "name": program.labels[label][0],
            "source": program.labels[label][1],
            "role": Role(role).name.lower(),
            "first": first,
            "last": last,
            "count": count,
        }
        for (first, last, role, label), count in zip(kinds.tolist(), counts.tolist(), strict=True)
    ]
    return {
        "start": memory.start,
        "end": memory.end,
        "region1": memory.region1,
        "reserved": [*memory.runtime, (memory.loader_end, memory.end)],
        "codeStart": memory.code_start,
        "codeEnd": program.code_end,
        "points": [(site.points.start, site.points.stop) for site in program.numbering.sites],
        "tensors": tensors,
        "buffers": {name: ordered[name] for name in ("tile", "address", "size")},
    }
