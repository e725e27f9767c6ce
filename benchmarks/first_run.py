"""What a first run spends on building Tilewright's own native code, beside a second run."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.measure import line

COMMAND = "run siglip-so400m --dim layers=1"
SCRIPT = f"""
import json, time
from numba.core import event
from tilewright.cli.commands import app

timer = event.TimingListener()
event.register("numba:compile", timer)
app({COMMAND.split()}, standalone_mode=False)
print(json.dumps([time.process_time(), timer.duration if timer.done else 0]))
"""


def measure(folder):
    """The CPU-seconds of a new process, and the seconds in which Numba's timer saw it compile."""
    environment = os.environ | {"NUMBA_CACHE_DIR": folder, "TILEWRIGHT_CACHE": "off"}
    process = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, check=True)
    return json.loads(process.stdout.splitlines()[-1])


def run():
    with tempfile.TemporaryDirectory() as folder:
        (first, compiling), (second, compiling_again) = measure(folder), measure(folder)
    line(COMMAND, f"{first:.1f} CPU-s", f"with an empty cache; {second:.1f} the second time")
    line(
        "of which building native code", f"{compiling:.1f} s", f"by Numba's timer; then {compiling_again:.1f}"
    )
