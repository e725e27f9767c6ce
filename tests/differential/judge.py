"""Run one seed's program on the simulated chip and in its own framework, and compare.

An element agrees if it equals the framework's, or is within the width of its interval of that. A program
that has an element that does not agree fails, unless Tilewright warned as it compiled or in that very run.
So does one that raises anything but a refusal.
"""

import traceback
import warnings
from contextlib import contextmanager
from typing import NamedTuple

import jax
import numpy as np

import tilewright as tw
from differential.frameworks import FRAMEWORKS
from differential.programs import FLAVOURS, Program
from differential.recipes import draw

AGREED, WARNED, REFUSED, FAILED = OUTCOMES = ("agreed", "warned", "refused", "failed")


class Verdict(NamedTuple):
    program: Program
    outcome: str
    reason: str = ""
    elements: int = 0  # that were compared
    unjudged: int = 0  # those of them whose intervals allow anything
    arrays: dict | None = None  # of the run that failed


def judge_seed(seed):
    """Draw until the framework itself runs the program, which it may not at some opset or in some type."""
    errors = []
    for attempt in range(20):
        try:
            program = draw(np.random.default_rng([seed, attempt]))
            framework, wanted = run_in_framework(program)
        except Exception as error:
            errors.append(error)
        else:
            return judge(program, framework, wanted)
    raise ExceptionGroup(f"no framework runs a program of the seed {seed}", errors)


def run_in_framework(program):
    """The program in its framework, and its outputs there for each flavour of inputs."""
    with jax.enable_x64(program.is_exact), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        framework = FRAMEWORKS[program.framework](program)
        return framework, {flavour: framework.run(program.inputs[flavour]) for flavour in FLAVOURS}


def judge(program, framework, wanted):
    try:
        with jax.enable_x64(program.is_exact):
            return _compare(program, framework, wanted)
    except tw.UnsupportedError as error:
        return Verdict(program, REFUSED, str(error))
    except Exception:
        return Verdict(program, FAILED, traceback.format_exc(limit=-2))


@contextmanager
def _warnings_of_tilewright():
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield found
    found += [str(x.message) for x in caught if issubclass(x.category, tw.SaturationWarning)]


def _compare(program, framework, wanted):
    examples = framework.arguments(program.inputs["ordinary"])
    with _warnings_of_tilewright() as while_compiling:
        compiled = tw.compile(framework.model, examples, program.precision, tiles=program.tiles, effort=0)
    outcome, reason, elements, unjudged = AGREED, "", 0, 0
    for flavour in FLAVOURS:
        with _warnings_of_tilewright() as while_running:
            outputs = compiled.run(*framework.arguments(program.inputs[flavour])).outputs
        for got, right, width in zip(outputs, wanted[flavour], program.tolerances(flavour), strict=True):
            if (got.shape, got.dtype) != (right.shape, right.dtype):
                found = f"{got.dtype}{list(got.shape)}, not {right.dtype}{list(right.shape)}"
                return Verdict(program, FAILED, f"the result is {found}")
            elements, unjudged = elements + got.size, unjudged + int(np.isinf(width).sum())
            if not (difference := first_difference(got, right, width)):
                continue
            if not (while_compiling or while_running):
                arrays = {"inputs": program.inputs[flavour], "got": got, "wanted": right}
                return Verdict(program, FAILED, f"with {flavour} inputs, {difference}", arrays=arrays)
            outcome, reason = WARNED, f"with {flavour} inputs, {(while_running + while_compiling)[0]}"
    return Verdict(program, outcome, reason, elements, unjudged)


def first_difference(got, wanted, width):
    """A sentence on the first element that does not agree, if there is one."""
    width = np.broadcast_to(width, got.shape)
    agrees = (got == wanted) | np.isinf(width)
    if got.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            agrees |= (np.isnan(got) & np.isnan(wanted)) | (abs(got.astype(np.float64) - wanted) <= width)
    if agrees.all():
        return ""
    at = tuple(np.argwhere(~agrees)[0].tolist())
    return f"element {list(at)} is {got[at]!s}, not {wanted[at]!s} ± {width[at]:.2g}"
