"""`make bench`: speed and memory, each beside its baseline from the same run. Use an idle machine.

`make bench PARTS="records models decoding"` runs only those parts. These take long, and run only when named.
"""

import os
import sys
from importlib import import_module

from tilewright.parallel import threads

USUAL = (
    "siglip",
    "compiling",
    "recurrent",
    "generation",
    "weights",
    "cache",
    "planner",
    "exchanges",
    "packing",
    "emulator",
    "hardware",
    "first_run",
)

os.environ["TILEWRIGHT_CACHE"] = "off"
print(f"On {threads()} cores. Chip cycles are simulated.")
for name in sys.argv[1:] or USUAL:
    print(f"\n{name}")
    import_module(f"benchmarks.{name}").run()
