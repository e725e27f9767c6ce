"""The emulator's speed on inner loops of several kinds, beside one that does nothing."""

import time

import numpy as np

from benchmarks.measure import line, timed
from tilewright import assembly

PACED = "ld2xst64pace $a0:3, $a4:5, $m4:5+=, $mzero, 0"
BODIES = {
    "no-ops": "{ nop; fnop }\n" * 4,
    "an FP8 product": "".join(
        f"{{ {PACED}; f8v8hihov4amp $a4:5, $a0:1, $a2:3, TAMP_F16V4_E4_P{phase} }}\n" for phase in range(4)
    ),
    "F16 arithmetic": """
        { ld64step $a0:1, $m0+=, 1; f16v4add $a2:3, $a0:1, $a0:1 }
        { nop; f16v2tanh $a2, $a2 }
        { nop; f16v4mul $a4:5, $a0:1, $a2:3 }
        { st64step $a4:5, $m2+=, 1; f16v8acc $a0:3 }
    """,
    "a cast to FP8": f"{{ {PACED}; f16v8tof8 $a4:5, $a0:3 }}\n" * 4,
}

LOOP = """
entry:  setzi $m0, worker; setzi $m1, 3; put $FP_INFMT, $m1; runall $m0, $mzero, 0; sync 2; br $m10
worker: setzi $m8, 200; setzi $a0, 8; uput $FP_CLR, $a0
again:  setzi $m0, 0x60000; setzi $m1, 0xa0008; setzi $m2, 0xa0000; tapack $m4:5, $m0, $m1, $m2
        .align 8
        { rpt 1000, 3; fnop }
        BODY
        brnzdec $m8, again; exitz $mzero
"""


def run():
    for name, body in BODIES.items():
        tile = assembly.Tile(assembly.assemble(LOOP.replace("BODY", body)))
        tile.write(0x60000, np.random.default_rng(0).normal(size=200_000).astype(np.float16))
        tile.call("entry")  # warms Numba
        cycles, seconds = timed(lambda tile=tile: tile.call("entry"), time.process_time)
        line(f"slots a second on one core, {name}", f"{cycles / seconds / 1e6:.0f} million")
