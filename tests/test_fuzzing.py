import re
import subprocess
import sys
from pathlib import Path


def test_damaged_files_give_only_clean_errors(tmp_path):
    command = [sys.executable, Path(__file__).with_name("fuzzing.py"), tmp_path, "80"]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 0, done.stderr
    refusals = re.findall(r": (\d+) of 80 refused", done.stderr)
    assert len(refusals) == 10
    assert all(int(count) >= 5 for count in refusals)
