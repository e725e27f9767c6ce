"""A Program's summary in a notebook: a little HTML with no script, in the notebook's own text colour."""

from html import escape

from tilewright.program import Executable
from tilewright.program.provenance import Provenance
from tilewright.reports.barriers import largest_losses, simulated_barriers
from tilewright.reports.summary import summarise

_PARTS = (
    ("compute", "compute_cycles", "#2f6fd6"),
    ("exchange", "exchange_cycles", "#ee9b32"),
    ("barriers", "sync_cycles", "#8d6ad1"),
)


def notebook_summary(program: Executable, provenance: Provenance) -> str:
    figures = summarise(program, provenance)
    cycles, peak, room = figures["cycles"], figures["peak_tile_bytes"], figures["tile_bytes"]
    bar = "".join(f'<div style="flex:{figures[key]};background:{colour}"></div>' for _, key, colour in _PARTS)
    legend = " &ensp;".join(
        f'<span style="color:{colour}">■</span> {name} {figures[key] / max(cycles, 1):.0%}'
        for name, key, colour in _PARTS
    )
    facts = [
        f"The fullest tile holds {peak / 1024:,.0f} of {room / 1024:,.0f} KiB.",
        *figures["notes"],
        *(loss.sentence for loss in largest_losses(simulated_barriers(program))[:3]),
    ]
    chip = f"{figures['tiles']:,} {figures['target'].upper()} {'tiles' if figures['tiles'] > 1 else 'tile'}"
    return (
        '<div style="max-width:46em;line-height:1.5">'
        f"<div><b>{escape(figures['model'])}</b> on {escape(chip)}: "
        f"<b>{cycles:,}</b> simulated cycles, {figures['milliseconds']:.3g} ms</div>"
        f'<div style="display:flex;height:12px;margin:6px 0;border-radius:3px;overflow:hidden">{bar}</div>'
        f"<div>{legend}</div><ul>{''.join(f'<li>{escape(fact)}</li>' for fact in facts)}</ul></div>"
    )
