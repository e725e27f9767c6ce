"""`make bench`: speed and memory, each beside its baseline from the same run. Use an idle machine.

Name parts to run only those: `python -m benchmarks siglip exchanges`.
"""

import sys

from benchmarks import exchanges, packing, siglip
from tilewright.native import threads

PARTS = {"siglip": siglip.run, "exchanges": exchanges.run, "packing": packing.run}

print(f"On {threads()} cores. Chip cycles are simulated.")
for name in sys.argv[1:] or PARTS:
    print(f"\n{name}")
    PARTS[name]()
