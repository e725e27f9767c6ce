"""The README's picture: the profiler's timeline of today's SigLIP. It needs Playwright and Chromium."""

from pathlib import Path
from tempfile import TemporaryDirectory

import tilewright as tw
from benchmarks.browser import opened
from benchmarks.measure import line
from tilewright.cli.profiler import entry_profiles
from tilewright.viewer import write_page

PICTURE = Path(__file__).parents[1] / "docs/images/timeline.png"


def run():
    program = tw.compile("siglip-so400m", no_weights=True)  # a timeline does not depend on their values
    with TemporaryDirectory() as folder:
        path = Path(folder, "page.html")
        write_page(entry_profiles(program, "siglip-so400m", ["costs"]), path)
        with opened(path, "timeline") as (page, _):
            page.evaluate("document.activeElement.blur()")
            page.screenshot(path=PICTURE)
    line(f"Wrote {PICTURE.name}", f"{program.cycles:,}", "simulated cycles")
