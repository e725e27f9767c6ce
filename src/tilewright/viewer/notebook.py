"""A Program's summary in a notebook: a little HTML with no script, in the notebook's own text colour."""

from collections.abc import Mapping
from html import escape
from typing import Any

from tilewright.program import Executable
from tilewright.reports.barriers import largest_losses, simulated_barriers

_PARTS = (
    ("compute", "compute_cycles", "#2f6fd6"),
    ("exchange", "exchange_cycles", "#ee9b32"),
    ("barriers", "sync_cycles", "#8d6ad1"),
    ("links", "link_cycles", "#2a9d8f"),
)


def notebook_summary(figures: Mapping[str, Any], program: Executable | None = None) -> str:
    """From a summary, and for a program of one chip also from its tables."""
    parts = [part for part in _PARTS if figures[part[1]] or part[0] != "links"]
    losses = largest_losses(simulated_barriers(program)) if program else []
    cycles, peak, room = figures["cycles"], figures["peak_tile_bytes"], figures["tile_bytes"]
    bar = "".join(f'<div style="flex:{figures[key]};background:{colour}"></div>' for _, key, colour in parts)
    legend = " &ensp;".join(
        f'<span style="color:{colour}">■</span> {name} {figures[key] / max(cycles, 1):.0%}'
        for name, key, colour in parts
    )
    facts = [
        f"The fullest tile holds {peak / 1024:,.0f} of {room / 1024:,.0f} KiB.",
        *figures["notes"],
        *(f"Superstep {loss.superstep}: {loss.sentence}" for loss in losses[:3]),
    ]
    chip = f"{figures['tiles']:,} {figures['target'].upper()} {'tiles' if figures['tiles'] > 1 else 'tile'}"
    if figures["chips"] > 1:
        chip = f"{figures['chips']} chips of {chip}"
    return (
        '<div style="max-width:46em;line-height:1.5">'
        f"<div><b>{escape(figures['model'])}</b> on {escape(chip)}: "
        f"<b>{cycles:,}</b> simulated cycles, {figures['milliseconds']:.3g} ms</div>"
        f'<div style="display:flex;height:12px;margin:6px 0;border-radius:3px;overflow:hidden">{bar}</div>'
        f"<div>{legend}</div><ul>{''.join(f'<li>{escape(fact)}</li>' for fact in facts)}</ul></div>"
    )
