import gc
import importlib
import pkgutil
import subprocess
import sys

import pytest

import tilewright
from tilewright.jit import STAGE, _CalledFromPython
from tilewright.jit.cache import _describe
from tilewright.progress import watching

HELPERS = """
from typing import NamedTuple
import numpy as np
from tilewright.jit import jit

STEP, UNUSED, TABLE = 1, 0, np.array([10, 20])

class Pair(NamedTuple):
    first: int
    second: int

@jit
def helper(x):
    "Its docstring."
    return x + STEP
"""
USER = """
import helpers
from helpers import helper
from tilewright.jit import jit

@jit
def compute(pair):
    return helper(pair.first) + helpers.TABLE[1]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Imports the two modules afresh, and gives the function's result and whether it was compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(helpers):
        for name, text in (("helpers", helpers), ("user", USER)):
            (tmp_path / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        user, stages = importlib.import_module("user"), []
        with watching(lambda stage, *_: stages.append(stage)):
            return user.compute(user.helpers.Pair(100, 200)), STAGE in stages

    yield run
    del sys.modules["helpers"], sys.modules["user"]


@pytest.mark.parametrize(
    ("old", "new", "result", "recompiled"),
    [
        ("= 1, 0", "= 2, 0", 122, True),
        ("x + STEP", "x - STEP", 119, True),
        ("10, 20", "10, 30", 131, True),
        ("first: int\n    second", "second: int\n    first", 221, True),
        ("= 1, 0", "= 1, 5", 121, False),
        ("Its docstring.", "Another docstring.", 121, False),
        ("@jit", "# moved\n@jit", 121, False),
    ],
)
def test_code_is_compiled_again_if_and_only_if_what_it_uses_changes(old, new, result, recompiled, run):
    assert run(HELPERS) == (121, True)
    assert run(HELPERS.replace(old, new)) == (result, recompiled)


def test_another_process_finds_the_code_and_a_damaged_entry_is_compiled_again(run, tmp_path):
    run(HELPERS)
    script = "import user; user.compute(user.helpers.Pair(1, 2)); assert user.compute.stats.cache_hits"
    subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, check=True)
    (entry,) = (tmp_path / "cache").rglob("compute-*")
    entry.write_bytes(entry.read_bytes()[:-99])
    assert run(HELPERS) == (121, True)
    assert run(HELPERS) == (121, False)


def test_a_cache_that_cannot_be_written_is_no_error(run, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert run(HELPERS) == run(HELPERS) == (121, True)


def test_no_function_of_ours_is_named_by_an_address():
    """It would be compiled again in every process."""
    for module in pkgutil.walk_packages(tilewright.__path__, "tilewright."):
        if not any(part in module.name for part in ("__main__", "frontends", "backend")):
            importlib.import_module(module.name)
    functions = [x for x in gc.get_objects() if type(x) is _CalledFromPython]
    assert functions
    assert [x.__name__ for x in functions if " at 0x" in repr(_describe(x, {}))] == []
