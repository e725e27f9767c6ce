"""Real Dask processes on loopback."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def dask_process(program, *arguments, has_tilewright):
    block = "" if has_tilewright else "import sys; sys.modules['tilewright'] = None; "
    script = f"{block}from distributed.cli.dask_{program} import main; main()"
    command = [sys.executable, "-c", script, *arguments, "--no-dashboard", "--host=127.0.0.1"]
    with subprocess.Popen(
        [*command, "--dashboard-address=127.0.0.1:0"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()
