"""SigLIP from the cache of programs, beside the fresh compile that fills it. Both draw the weights."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import tilewright as tw
from benchmarks.measure import line, timed


def run():
    small = {"layers": 3, "tokens": 99, "width": 72, "heads": 3, "hidden": 200}
    tw.compile("siglip-so400m", dims=small, tiles=64)  # warms Numba
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, TILEWRIGHT_CACHE=folder):
        (_, fresh), (cached, again) = (timed(lambda: tw.compile("siglip-so400m").cached) for _ in range(2))
        assert cached
        size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    line("SigLIP from the cache", f"{again:.1f} s", f"{again / fresh:.2f} × a fresh compile ({fresh:.1f} s)")
    line("its entry", f"{size / 1e6:.0f} MB")
