"""A Program's headline figures."""

from dataclasses import asdict
from typing import Any

from tilewright.program import Executable
from tilewright.program.occupancy import fullest_tile
from tilewright.program.ports import port_cycles
from tilewright.program.provenance import Provenance
from tilewright.program.timeline import timing
from tilewright.reports.evidence import compute_shares, untried_exchanges
from tilewright.reports.memory import resident_bytes
from tilewright.target import Target
from tilewright.target.transfers import HOST_NOTE


def summarise(program: Executable, provenance: Provenance) -> dict[str, Any]:
    time, fullest, target = timing(program), fullest_tile(program), program.target
    streamed = stream_figures(program)
    return {
        "model": provenance.model,
        "precision": provenance.precision,
        "target": target.name,
        "extrapolated": bool(target.changes or streamed["streamed_bytes"]),
        "tiles": target.tiles,
        "chips": 1,
        "cycles": time.cycles,
        "milliseconds": 1000 * time.cycles / target.clock_hz,
        **asdict(time),
        "link_cycles": 0,
        "interval_cycles": time.cycles,
        **host_figures(port_cycles(program), target),
        **streamed,
        **compute_shares(program, time.compute_cycles),
        "untried_exchanges": untried_exchanges(program),
        "estimated_cycles": provenance.estimated_cycles,
        "peak_tile_bytes": fullest.total,
        "tile_bytes": target.memory.size,
        "fullest_tile": asdict(fullest),
        "weight_bytes": resident_bytes(program)["weight_bytes"],
        "weight_storage": provenance.weight_storage,
        "row_bytes": int(program.code_size.row_bytes.max()),
        "fp8_share": provenance.fp8_share,
        "kept_in_f16": list(
            dict.fromkeys(x["name"] for x in provenance.fp8 if x["kept"] == "by measurement")
        ),
        "kept_in_f32": list(provenance.kept_in_f32),
        "notes": [
            *target.notes,
            *([HOST_NOTE] if streamed["streamed_bytes"] else []),
            *provenance.notes,
            *_weight_notes(program),
            *_price_notes(program),
        ],
    }


def stream_figures(program: Executable) -> dict[str, int]:
    """The weights that one run reads from the host, and the part of `exchange_cycles` that this takes."""
    reads = [(site.runs, read) for site, step in program.supersteps() if (read := step.host_read)]
    return {
        "streamed_bytes": sum(runs * read.size for runs, read in reads),
        "stream_cycles": sum(runs * read.fragments.cycles(program.target) for runs, read in reads),
    }


def host_figures(cycles: int, target: Target) -> dict[str, Any]:
    """The host's time for inputs and outputs. Every program has it, so its note is not among the `notes`."""
    return {
        "host_cycles": cycles,
        "host_milliseconds": 1000 * cycles / target.clock_hz,
        "host_note": HOST_NOTE,
    }


def _weight_notes(program: Executable) -> list[str]:
    return [] if program.has_weights else ["It was compiled without its weights, so it cannot run."]


def _price_notes(program: Executable) -> list[str]:
    """Says so if a saved program's cycles are not what its calls would cost today."""
    target = program.target
    for _, superstep in program.supersteps():
        for batch in superstep.batches:
            today = batch.kernel.on(target, batch.kernel.placed_cycles(batch.calls, target.memory))
            if (batch.calls["cycles"] != today).any():
                return [
                    f"These are the cycles that it was saved with, at older prices: {batch.kernel.name} "
                    "costs something else today. Compile the model again for today's figures."
                ]
    return []
