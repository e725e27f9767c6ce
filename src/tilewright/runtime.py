"""`tw.Program`: a compiled model, as a user runs it, saves it and asks about it."""

import copy
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.arrays import Array
from tilewright.cache import Compilation
from tilewright.errors import InputError, SaturationWarning
from tilewright.files import replacing
from tilewright.frontends import Convention
from tilewright.frontends.inputs import checked_input, random_inputs
from tilewright.graph import Block
from tilewright.machine_code import EmulatedChip, Emulation, build_images
from tilewright.pipeline import Compiled
from tilewright.program import Executable, file
from tilewright.program.provenance import Provenance
from tilewright.program.system import System
from tilewright.program.timeline import timing
from tilewright.progress import busy
from tilewright.reports.accuracy import accuracy_report
from tilewright.reports.agreement import agreement
from tilewright.reports.catalogue import REPORTS
from tilewright.reports.opportunities import opportunities_report
from tilewright.reports.overflow import clipping_warnings
from tilewright.reports.summary import summarise
from tilewright.simulator import Device
from tilewright.viewer import notebook_summary


@dataclass(frozen=True)
class Result:
    """One run on the simulated chip."""

    outputs: list[Array]
    saturated: int  # how many values were clipped to the range of F16 or FP8
    # If the machine code was emulated too: its cycles, and how far its outputs lie from the simulator's.
    emulated_cycles: int | None = None
    emulated_max_abs_difference: float | None = None


class LoadedEntry(NamedTuple):
    """What a Program knows of one entry point. A saved one has no Graph and no examples."""

    executable: Executable
    provenance: Provenance
    convention: Convention
    compilation: Compilation | None = None
    examples: Sequence[Array] | None = None


class Program:
    """A compiled and checked model. Get one from `tw.compile` or `tw.load`.

    If it has several entry points, it runs and reports on the first, and `entry` gives the others.
    """

    def __init__(
        self, entries: Mapping[str, LoadedEntry], name: str | None = None, device: Device | None = None
    ) -> None:
        self._entries = entries
        self._device = device or Device()
        own = entries[name or next(iter(entries))]
        self._executable, self._provenance, self._convention, self._compilation, self._examples = own

    def __copy__(self) -> "Program":
        """A copy has a chip of its own, which starts with this one's state."""
        return Program(self._entries, self._executable.entry.name, copy.copy(self._device))

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of its entry points."""
        return tuple(self._entries)

    @property
    def cached(self) -> bool:
        """Whether it came from the cache of compiled programs."""
        return bool(self._compilation and self._compilation.cached)

    def entry(self, name: str) -> "Program":
        """An entry point, as a Program that shares this one's chip, weights and state."""
        return Program(self._entries, self._executable.select(name).entry.name, self._device)

    def reset(self) -> None:
        """Give the state the values that it had before the first run."""
        self._device.reset()

    @property
    def _tables(self) -> Executable | System:
        """All that runs. `_executable` is always that of one chip."""
        return self._executable

    @property
    def _model_provenance(self) -> Provenance:
        """The provenance of the whole model. `_provenance` is always that of one chip."""
        return self._provenance

    def _on_chip(self, chip: int) -> "Program":
        """The same Program, whose reports are about this chip."""
        if chip != 0:
            raise InputError(
                f"there is no chip {chip!r}: the program is for one chip. --chips says how many to use"
            )
        return self

    def _for_report(self, name: str) -> "Program":
        """The same Program, on the chip that a report is about unless the user has chosen one."""
        return self

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return summarise(self._executable, self._provenance)

    @cached_property
    def cycles(self) -> int:
        """Simulated cycles for one run, without host I/O. They do not depend on the inputs."""
        return timing(self._executable).cycles

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Run, and give the outputs in the types and structure of the model's own framework."""
        return self._convention.rebuild(self._run(self._convention.flatten(inputs, named)).outputs)

    def run(self, *inputs: Any, emulate: bool = False, **named: Any) -> Result:
        """Run on the simulated chip. It is loaded once, and keeps its weights and state from run to run.

        `emulate` also runs the tiles' machine code, from the same state, and compares the two.
        """
        flat = self._convention.flatten(inputs, named)
        return self._run(flat, self._emulate(flat) if emulate else None)

    def _checked(self, inputs: Sequence[Any]) -> list[Array]:
        return [checked_input(x, port) for x, port in zip(inputs, self._tables.inputs, strict=True)]

    def _emulate(self, inputs: Sequence[Any]) -> Emulation:
        """Run the machine code on a chip of its own, which takes only the state from the simulator."""
        arrays = self._checked(inputs)
        emulated = EmulatedChip(self._executable, build_images(self._executable))
        if self._executable.has_state:
            with self._device.running(self._executable) as chip:
                emulated.set_state(chip.state())
        return emulated.emulate(arrays)

    @property
    def _prepared_graph(self) -> Block | None:
        """The Graph in its precision. A saved program has none."""
        if not self._compilation:
            return None
        return self._compilation.prepared.module.blocks[self._executable.selected]

    def _run(self, inputs: Sequence[Any], emulation: Emulation | None = None) -> Result:
        arrays = self._checked(inputs)
        with self._device.running(self._tables) as chip:
            outputs, clipped = chip.run(arrays)
        for message in clipping_warnings(clipped, self._prepared_graph):
            _warn_every_time(message)
        typed = [
            x.astype(dtype) for x, dtype in zip(outputs, self._model_provenance.output_types, strict=True)
        ]
        if emulation is None:
            return Result(typed, clipped.total())
        difference = max(
            (agreement(*pair)[1] for pair in zip(emulation.outputs, outputs, strict=True)), default=0.0
        )
        return Result(typed, clipped.total(), emulation.cycles, difference)

    def report(self, name: str, *inputs: Any, chip: int | None = None, **named: Any) -> Any:
        """A report as plain data: "summary", or one of those of `tilewright report`.

        That of "accuracy" runs on `inputs`, or else on the example inputs, or else on random ones.
        With several chips, `chip` makes any but those two about one chip alone. Without it, "staging" and
        "opportunities" are about the busiest chip, and the others about all.
        """
        if name == "accuracy" and chip is not None:  # a model may have an input of that name
            named["chip"] = chip
        if name == "accuracy":
            return self._accuracy(self._convention.flatten(inputs, named) if inputs or named else None)
        if inputs or named:
            raise InputError("only the accuracy report takes inputs")
        if name == "summary":
            if chip is not None:
                raise InputError("the summary is about all the chips: look under its per_chip")
            return copy.deepcopy(self._summary)
        return (self if chip is None else self._on_chip(chip))._chip_report(name)

    def _chip_report(self, name: str) -> Any:
        if name in REPORTS:
            return REPORTS[name](self._executable, self._provenance)
        if name == "opportunities":
            return opportunities_report(self._with_graph("the opportunity report"))
        names = ", ".join(sorted(["summary", "accuracy", "opportunities", *REPORTS]))
        raise InputError(f"there is no report named {name!r}; there are: {names}")

    def _accuracy(self, inputs: Sequence[Any] | None) -> dict[str, Any]:
        ports = self._executable.inputs
        compiled = self._with_graph("the accuracy report")
        inputs = inputs or self._examples or random_inputs(ports, 0)
        arrays = self._checked(inputs)
        # It compares a first run, and must not disturb the state of this Program's own chip.
        device = Device() if self._executable.has_state or self.cached else self._device
        with device.running(compiled.executable) as chip:
            return accuracy_report(compiled, self._provenance, chip, arrays)

    def _with_graph(self, purpose: str) -> Compiled:
        if not self._compilation:
            raise without_graph(purpose)
        return self._compilation.forms[self._executable.selected]

    @property
    def _compiled(self) -> Compiled:
        return self._with_graph("this")

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write the plan's choices as TOML, to be edited and given as `plan`."""
        with replacing(Path(path)) as written:
            written.write(f"{self._model_provenance.plan}\n".encode())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.twp` file, with every entry point and the state's first values.

        An earlier file stays whole until the new one is.
        """
        with busy("Saving"):
            file.save(self._executable, [entry.provenance for entry in self._entries.values()], Path(path))

    def _repr_html_(self) -> str:
        return notebook_summary(self._summary, self._executable)

    def __repr__(self) -> str:
        chip = f"{self._executable.target.tiles} {self._executable.target.name} tiles"
        return f"<Program {self._provenance.model}: {self.cycles:,} simulated cycles on {chip}>"


def without_graph(purpose: str) -> InputError:
    return InputError(f"{purpose} needs the model's Graph, which a saved program does not hold")


def _warn_every_time(message: str) -> None:
    """Warn of clipping in every run. Python alone would warn only once for each line that calls."""
    caller = sys._getframe(3)
    module = caller.f_globals.get("__name__", "")
    warnings.warn_explicit(message, SaturationWarning, caller.f_code.co_filename, caller.f_lineno, module)
