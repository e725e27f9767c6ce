"""`tw.Program` for several chips: making one from its compiled chips, or from a saved file."""

import copy
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from tilewright.cache import Compilation
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends import Convention, Model
from tilewright.frontends.inputs import random_inputs
from tilewright.graph import Block
from tilewright.machine_code import Emulation
from tilewright.machine_code.images import NO_PACKETS
from tilewright.pipeline import Prepared
from tilewright.program import file
from tilewright.program.checker import check_links, check_system
from tilewright.program.file import SavedSystem
from tilewright.program.provenance import Provenance
from tilewright.program.system import System, join
from tilewright.program.system_timeline import SystemTimeline
from tilewright.program.wiring import Wiring
from tilewright.progress import busy
from tilewright.reports.accuracy import outputs_report
from tilewright.reports.barriers import Barrier, as_report, system_barriers
from tilewright.reports.costs import system_costs_report
from tilewright.reports.memory import memory_of_chips
from tilewright.reports.provenance import joined_decisions, provenance_of
from tilewright.reports.system_summary import summarise_system
from tilewright.runtime import LoadedEntry, Program, without_graph
from tilewright.simulator import Device
from tilewright.viewer import notebook_summary


@dataclass(frozen=True, eq=False)
class _WholeEntry:
    """What a Program knows of one entry point on all its chips. A saved one has no Graphs."""

    system: System
    provenance: Provenance
    chips: Mapping[int, LoadedEntry]  # those that have the entry point
    model: Block | None = None
    prepared: Block | None = None

    @cached_property
    def timeline(self) -> SystemTimeline:
        return SystemTimeline(self.system)

    @cached_property
    def barriers(self) -> list[Barrier]:
        return system_barriers(self.timeline)

    @property
    def chip_provenances(self) -> dict[int, Provenance]:
        return {number: chip.provenance for number, chip in self.chips.items()}

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise_system(self.timeline, self.provenance, self.chip_provenances)


class SystemProgram(Program):
    """A compiled and checked model on several chips. Get one from `tw.compile` or `tw.load`.

    Runs, cycles and most reports are those of all the chips, unless one chip has been chosen.
    """

    def __init__(
        self,
        entries: Mapping[str, _WholeEntry],
        name: str | None = None,
        device: Device | None = None,
        chip: int | None = None,
    ) -> None:
        """`_executable` and `_provenance` are those of `chip`, or else of the first chip that is not idle."""
        name = name or next(iter(entries))
        self._wholes = entries
        self._whole = entries[name]
        self._chosen_chip = chip
        own = self._whole.chips[min(self._whole.chips) if chip is None else chip]
        super().__init__({name: own}, name, device)

    def __copy__(self) -> "SystemProgram":
        """A copy has chips of its own, which start with the state of this one's."""
        return SystemProgram(
            self._wholes, self._tables.entry.name, copy.copy(self._device), self._chosen_chip
        )

    @property
    def _tables(self) -> System:
        return self._whole.system

    @property
    def _timeline(self) -> SystemTimeline:
        return self._whole.timeline

    @property
    def _summary(self) -> dict[str, Any]:
        return self._whole.summary

    @property
    def _model_provenance(self) -> Provenance:
        return self._whole.provenance

    @property
    def _prepared_graph(self) -> Block | None:
        return self._whole.prepared

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of its entry points."""
        return tuple(self._wholes)

    @property
    def cached(self) -> bool:
        """Whether every chip's program came from the cache of compiled programs."""
        chips = [chip for whole in self._wholes.values() for chip in whole.chips.values()]
        return all(chip.compilation and chip.compilation.cached for chip in chips)

    @property
    def cycles(self) -> int:
        """Simulated cycles from the start of one run to its end, with the links and without host I/O."""
        return self._timeline.cycles

    def entry(self, name: str) -> "SystemProgram":
        """An entry point, as a Program that shares this one's chips, weights and state."""
        return SystemProgram(self._wholes, self._tables.select(name).entry.name, self._device)

    def _on_chip(self, chip: int) -> "SystemProgram":
        name, count = self._tables.entry.name, len(self._tables.chips)
        if not isinstance(chip, int) or not 0 <= chip < count:
            raise InputError(f"there is no chip {chip!r}: the program has chips 0 to {count - 1}")
        if chip not in self._whole.chips:
            working = ", ".join(map(str, self._whole.chips))
            raise InputError(
                f"chip {chip} is idle in the entry point {name}; the chips that work are {working}"
            )
        return SystemProgram(self._wholes, name, self._device, chip)

    def _for_report(self, name: str) -> "SystemProgram":
        if self._chosen_chip is not None:
            return self
        key = "peak_tile_bytes" if name == "memory" else "busy_cycles"
        return self._on_chip(max(self._whole.chips, key=lambda chip: self._summary["per_chip"][chip][key]))

    def _chip_report(self, name: str) -> Any:
        """A report of all the chips, or one that says which chip it is about."""
        whole, of_all = self._whole, self._chosen_chip is None
        if of_all and name == "barriers":
            return as_report(whole.barriers)
        if of_all and name == "costs":
            return system_costs_report(whole.barriers, whole.chip_provenances, whole.summary)
        program = self._for_report(name)
        chip, report = program._chosen_chip, Program._chip_report(program, name)
        if isinstance(report, list):
            return [record | {"chip": chip} for record in report]
        if of_all and name == "memory":
            report["per_chip"] = memory_of_chips(whole.system, whole.summary)
        return report | {"chip": chip}

    def _emulate(self, inputs: Sequence[Any]) -> Emulation:
        raise UnsupportedError(NO_PACKETS)

    def _accuracy(self, inputs: Sequence[Any] | None) -> dict[str, Any]:
        system, model = self._tables, self._whole.model
        if not model:
            raise without_graph("the accuracy report")
        arrays = self._checked(inputs or self._examples or random_inputs(system.inputs, 0))
        # It compares a first run, and must not disturb the state of this Program's own chips.
        device = Device(cluster=self._device.cluster) if system.has_state else self._device
        with device.running(system) as machine:
            outputs, _ = machine.run(arrays)
        wanted = model.first_run(*arrays)
        return outputs_report(system.outputs, outputs, wanted, self._model_provenance, self.cycles)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.twp` file, with every chip, every entry point and the state's first values.

        An earlier file stays whole until the new one is.
        """
        system, wholes = self._tables, self._wholes
        own = [
            [wholes[entry.name].chips[number].provenance for entry in chip.entries]
            for number, chip in enumerate(system.chips)
        ]
        with busy("Saving"):
            file.save_system(SavedSystem(system, [x.provenance for x in wholes.values()], own), Path(path))

    def _repr_html_(self) -> str:
        return notebook_summary(self._summary)

    def __repr__(self) -> str:
        target = self._tables.target
        chips = f"{len(self._tables.chips)} chips of {target.tiles} {target.name} tiles"
        return f"<Program {self._provenance.model}: {self.cycles:,} simulated cycles on {chips}>"


def program_of_chips(
    models: Mapping[str, Model],
    prepared: Prepared,
    chips: Sequence[Compilation],
    wirings: Sequence[Wiring],
    calibrated: Container[str] = (),
    plan: str = "",
    notes: Sequence[str] = (),
) -> SystemProgram:
    """Join compiled chips into one Program, and check their links.

    Args:
        models: the whole model of each entry point.
        prepared: those models, as they were before they were cut.
        chips: each chip's part. Chips that are alike should share all of their Executable but its image.
        wirings: one for each entry point, in the order of `models`.
        calibrated: the entry points whose FP8 scales were chosen on samples.
        plan: the choices of the cut and of all the chips, as TOML.
        notes: what the user should be told of the cut.
    """
    names = [([x.name for x in model.graph.arguments], model.output_names) for model in models.values()]
    with busy("Joining the chips"):
        system = join([chip.executable for chip in chips], wirings, names)
        check_links(system)
    entries = {}
    for entry in prepared.module.entries:
        model, selected = models[entry.name], system.select(entry.name)
        decisions = {number: chips[number].decisions[x.selected] for number, x in selected.active.items()}
        together = joined_decisions(list(decisions.values()), plan, notes)
        whole = provenance_of(model, prepared, entry, together, calibrated=entry.name in calibrated)
        own = {}
        for number, executable in selected.active.items():
            provenance = structs.replace(
                whole,
                output_types=tuple(port.dtype.numpy.name for port in executable.outputs),
                estimated_cycles=decisions[number].estimated_cycles,
                estimates=decisions[number].estimates,
                plan=decisions[number].plan,
                drawing=decisions[number].drawing,
            )
            own[number] = LoadedEntry(executable, provenance, model.convention, chips[number], model.inputs)
        entries[entry.name] = _WholeEntry(selected, whole, own, model.graph, entry.block)
    return SystemProgram(entries, device=Device(cluster=prepared.options.cluster))


def program_of_saved(saved: SavedSystem, cluster: str | None) -> SystemProgram:
    """Check what a file holds, and make it a Program."""
    check_system(saved.system)
    entries = {}
    for entry, provenance in zip(saved.system.entries, saved.provenances, strict=True):
        system = saved.system.select(entry.name)
        convention = Convention([port.name for port in system.inputs])
        own = {
            number: LoadedEntry(chip, saved.chip_provenances[number][chip.selected], convention)
            for number, chip in system.active.items()
        }
        entries[entry.name] = _WholeEntry(system, provenance, own)
    return SystemProgram(entries, device=Device(cluster=cluster))
