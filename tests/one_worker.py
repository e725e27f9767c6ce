"""Running a few instructions on one worker of an emulated tile."""

import numpy as np

from tilewright import assembly

CASES = 0xC0000

START = """\
entry:  setzi $m0, worker
        runall $m0, $m2, 0
        sync 2
        br $m10
worker:
"""


def on_workers(body):
    """A tile whose `entry` runs `body` on all six workers. The body begins at line 6."""
    return assembly.Tile(assembly.assemble(f"{START}{body}\nexitz $mzero"))


def on_one_worker(body):
    return on_workers(f"get $m0, $WSR; and $m0, $m0, 7; brnz $m0, .Lidle; {body}\n.Lidle:")


def execute(body, a=None, m=None, setup="", tile_hook=None):
    """Run `body` once for each row of `a` and `m`, whose bytes fill a0 to a7 and m0 to m7 from the start.

    Returns the bytes of those registers afterwards, and the tile.
    """
    count = len(a if a is not None else m)
    cases = np.zeros((count, 2, 32), np.uint8)
    for file, values in enumerate((a, m)):
        if values is not None:
            raw = np.ascontiguousarray(values).view(np.uint8).reshape(count, -1)
            cases[:, file, : raw.shape[1]] = raw
    tile = on_one_worker(rf"""
        {setup}
        setzi $m8, {CASES}
        setzi $m9, {count - 1}
    .Lcase:
        .irp i, 0, 1, 2, 3, 4, 5, 6, 7
        ld32 $a\i, $m8, \i
        ld32 $m\i, $m8, 8 + \i
        .endr
        {body}
        .irp i, 0, 1, 2, 3, 4, 5, 6, 7
        st32 $a\i, $m8, \i
        st32 $m\i, $m8, 8 + \i
        .endr
        add $m8, $m8, 64
        brnzdec $m9, .Lcase
    """)
    tile.write(CASES, cases)
    if tile_hook:
        tile_hook(tile)
    tile.call("entry", 0)
    after = tile.read(CASES, np.uint8, cases.size).reshape(cases.shape)
    return after[:, 0].copy(), after[:, 1].copy(), tile
