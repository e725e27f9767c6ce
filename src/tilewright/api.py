"""`tw.compile`, `tw.load`, and the Program that they return."""

import copy
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.arrays import Array
from tilewright.cache import Compilation, compile_through_cache
from tilewright.errors import InputError, SaturationWarning
from tilewright.exchange import Scheduler
from tilewright.files import replacing
from tilewright.frontends import Convention, Model, checked_sizes, import_model
from tilewright.frontends.entries import by_entry_point, has_entry_points, with_shared_state
from tilewright.frontends.inputs import checked_input, random_inputs
from tilewright.frontends.samples import gather_samples, with_examples
from tilewright.graph.module import MAIN, Module
from tilewright.machine_code import EmulatedChip, Emulation, build_images
from tilewright.options import Options
from tilewright.pipeline import Compiled, prepare_module
from tilewright.planner.capacity import refuse_weights
from tilewright.planner.choices import Choices, read_choices
from tilewright.program import Executable, file
from tilewright.program.checker import check
from tilewright.program.provenance import Provenance
from tilewright.program.timeline import timing
from tilewright.progress import busy
from tilewright.reports.accuracy import accuracy_report
from tilewright.reports.agreement import agreement
from tilewright.reports.catalogue import REPORTS
from tilewright.reports.opportunities import opportunities_report
from tilewright.reports.provenance import provenance_of
from tilewright.reports.summary import summarise
from tilewright.simulator import Device
from tilewright.target import load_target
from tilewright.viewer import notebook_summary
from tilewright.workloads import WORKLOADS
from tilewright.workloads.weights import count_weights


@dataclass(frozen=True)
class Result:
    """One run on the simulated chip."""

    outputs: list[Array]
    saturated: int  # how many values were clipped to the range of F16 or FP8
    # If the machine code was emulated too: its cycles, and how far its outputs lie from the simulator's.
    emulated_cycles: int | None = None
    emulated_max_abs_difference: float | None = None


class _EntryPoint(NamedTuple):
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
        self, entries: Mapping[str, _EntryPoint], name: str | None = None, device: Device | None = None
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
        return [checked_input(x, port) for x, port in zip(inputs, self._executable.inputs, strict=True)]

    def _emulate(self, inputs: Sequence[Any]) -> Emulation:
        """On a chip of its own, which nothing that the simulator has computed can reach but the state."""
        arrays = self._checked(inputs)
        emulated = EmulatedChip(self._executable, build_images(self._executable))
        if self._executable.has_state:
            with self._device.running(self._executable) as chip:
                for span, present in zip(emulated.state(), chip.state(), strict=True):
                    span[:] = present
        return emulated.emulate(arrays)

    def _run(self, inputs: Sequence[Any], emulation: Emulation | None = None) -> Result:
        arrays = self._checked(inputs)
        with self._device.running(self._executable) as chip:
            outputs, clipped = chip.run(arrays)
        for clipping, count in clipped.items():
            _warn_every_time(clipping.message(count))
        typed = [x.astype(dtype) for x, dtype in zip(outputs, self._provenance.output_types, strict=True)]
        if emulation is None:
            return Result(typed, clipped.total())
        difference = max(
            (agreement(*pair)[1] for pair in zip(emulation.outputs, outputs, strict=True)), default=0.0
        )
        return Result(typed, clipped.total(), emulation.cycles, difference)

    def report(self, name: str, *inputs: Any, **named: Any) -> Any:
        """A report as plain data: "summary", or one of those of `tilewright report`.

        That of "accuracy" runs on `inputs`, or else on the example inputs, or else on random ones.
        """
        if name == "accuracy":
            return self._accuracy(self._convention.flatten(inputs, named) if inputs or named else None)
        if inputs or named:
            raise InputError("only the accuracy report takes inputs")
        if name == "summary":
            return copy.deepcopy(self._summary)
        if name in REPORTS:
            return REPORTS[name](self._executable, self._provenance)
        if name == "opportunities":
            return opportunities_report(self._with_graph("the opportunity report"))
        names = ", ".join(sorted(["summary", "accuracy", "opportunities", *REPORTS]))
        raise InputError(f"there is no report named {name!r}; there are: {names}")

    def _accuracy(self, inputs: Sequence[Any] | None) -> dict[str, Any]:
        ports, compiled = self._executable.inputs, self._with_graph("the accuracy report")
        inputs = inputs or self._examples or random_inputs(ports, 0)
        arrays = self._checked(inputs)
        # It compares a first run, and must not disturb the state of this Program's own chip.
        device = Device() if self._executable.has_state or self.cached else self._device
        with device.running(compiled.executable) as chip:
            return accuracy_report(compiled, self._provenance, chip, arrays)

    def _with_graph(self, purpose: str) -> Compiled:
        if not self._compilation:
            raise InputError(f"{purpose} needs the model's Graph, which a saved program does not hold")
        return self._compilation.forms[self._executable.selected]

    @property
    def _compiled(self) -> Compiled:
        return self._with_graph("this")

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write the plan's choices as TOML, to be edited and given as `plan`."""
        with replacing(Path(path)) as written:
            written.write(f"{self._provenance.plan}\n".encode())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.twp` file, with every entry point and the state's first values.

        An earlier file stays whole until the new one is.
        """
        with busy("Saving"):
            file.save(self._executable, [entry.provenance for entry in self._entries.values()], Path(path))

    def _repr_html_(self) -> str:
        return notebook_summary(self._executable, self._provenance)

    def __repr__(self) -> str:
        chip = f"{self._executable.target.tiles} {self._executable.target.name} tiles"
        return f"<Program {self._provenance.model}: {self.cycles:,} simulated cycles on {chip}>"


def _warn_every_time(message: str) -> None:
    """Python would show it once for each line that calls, but each run that clips has its own answer."""
    caller = sys._getframe(3)
    module = caller.f_globals.get("__name__", "")
    warnings.warn_explicit(message, SaturationWarning, caller.f_code.co_filename, caller.f_lineno, module)


def compile(
    model: Any,
    example_inputs: Any = None,
    precision: str | None = None,
    target: str | os.PathLike[str] = "c600",
    tiles: int | None = None,
    calibration: Iterable[Any] | str | os.PathLike[str] | None = None,
    plan: str | os.PathLike[str] | None = None,
    effort: int = 1,
    weights: Sequence[int] = (),
    exchange_scheduler: Scheduler | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    keep_f16: str | Sequence[str] = (),
    state: Sequence[int] = (),
    kernels: str = "published",
) -> Program:
    """Compile a model for a simulated chip.

    Args:
        model: a `torch.nn.Module`, an `ExportedProgram`, a JAX function, an `onnx.ModelProto`, a
            `tw.Graph`, a built-in model's name, `"hf:ID"`, `"hf:FOLDER"`, or the path of a file. A dict of
            models by name makes entry points that share equal weights and their state; then
            `example_inputs` and `calibration` are dicts by the same names.
        example_inputs: a tuple, or a dict by name. A model that has its shapes needs none.
        precision: "model" keeps the model's types, "f16", or "fp8" for F16 with FP8 products.
            The default is "model", except that each built-in model has its own.
        target: "c600", "bow", "gc200", or the path of a TOML file that changes one of them.
        tiles: how many of its tiles to use; by default, all.
        calibration: samples from which to choose FP8 scales: more such inputs, or a path.
        plan: a TOML file of choices to keep, as `Program.save_plan` writes.
        effort: from 0 to 3, how widely to search for the rest of the plan.
        weights: the positions of a JAX function's arguments that are packed once and stay resident.
        exchange_scheduler: a function from a phase's arrays to each transfer's start, in place of ours.
        dims: sizes of a built-in, `hf:` or ONNX model, by name.
        keep_f16: patterns of the names of products that must not use FP8.
        state: the positions of a JAX function's arguments that stay on the chip and change from run to
            run. The function returns its outputs, and then their next values.
        kernels: "published" for those that were timed on a card, or "assembly" for our own machine code.
    """
    options = replace(
        options_of(precision, target, tiles, effort, plan, keep_f16, kernels), scheduler=exchange_scheduler
    )
    if is_saved(model) and not (weights or state):
        return load_unchanged(model, options, bool(dims) or calibration is not None)
    refuse_huge_builtin(model, dims, options)
    if has_entry_points(model):
        inputs = by_entry_point(example_inputs, model, "example_inputs")
        calibrations = by_entry_point(calibration, model, "calibration")
    else:
        model, inputs, calibrations = {MAIN: model}, {MAIN: example_inputs}, {MAIN: calibration}
    models = {
        name: with_examples(
            import_model(each, inputs[name], dims, weights=weights, state=state), inputs[name]
        )
        for name, each in model.items()
    }
    models = with_shared_state(models)
    samples = {
        name: gather_samples(models[name], given).runs
        for name, given in calibrations.items()
        if given is not None
    }
    return compile_models(models, replace(options, samples=samples))


def options_of(
    precision: str | None,
    target: str | os.PathLike[str],
    tiles: int | None,
    effort: int,
    plan: str | os.PathLike[str] | None,
    keep_f16: str | Sequence[str],
    kernels: str,
) -> Options:
    """The options that some of `compile`'s arguments stand for."""
    fixed = Choices() if plan is None else read_choices(_path(plan, "plan"))
    patterns = (keep_f16,) if isinstance(keep_f16, str) else tuple(keep_f16)
    return Options(
        precision, load_target(target, tiles), effort, fixed=fixed, keep_f16=patterns, kernels=kernels
    )


def load(path: str | os.PathLike[str]) -> Program:
    """Open a saved program, and check it as a new one is checked."""
    with busy("Reading"):
        executable, provenances = file.load(_path(path, "saved program"))
    check(executable)
    entries = {
        entry.name: _EntryPoint(
            executable.select(entry.name), provenance, Convention([port.name for port in entry.inputs])
        )
        for entry, provenance in zip(executable.entries, provenances, strict=True)
    }
    return Program(entries)


def _path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a {what} is given by the path of its file, not by {type(path).__name__}")
    return Path(path)


def load_unchanged(path: str | os.PathLike[str], options: Options, otherwise_changed: bool) -> Program:
    if options != Options(None, load_target()) or otherwise_changed:
        raise InputError(
            f"{path} is already compiled, so its sizes, precision, plan, kernels and chip cannot be changed"
        )
    return load(path)


def refuse_huge_builtin(model: object, dims: Mapping[str, int] | None, options: Options) -> None:
    """Raise DoesNotFitError for a built-in model whose weights cannot fit, before any are drawn."""
    if isinstance(model, str) and model in WORKLOADS and dims:
        workload, sizes = WORKLOADS[model], checked_sizes(dims)
        element_bytes = {"fp8": 1, "f16": 2, "model": 4}[options.precision or workload.precision]
        refuse_weights(element_bytes * count_weights(lambda: workload.graph(sizes)), options.target)


def is_saved(model: object) -> bool:
    """By its suffix, or by how it begins."""
    if not isinstance(model, str | os.PathLike):
        return False
    return Path(model).suffix.lower() == ".twp" or file.looks_saved(Path(model))


def compile_model(model: Model, options: Options) -> Program:
    return compile_models({MAIN: model}, options)


def compile_models(models: Mapping[str, Model], options: Options) -> Program:
    """Compile a model for each entry point into one Program."""
    options = replace(options, precision=options.precision or next(iter(models.values())).precision)
    module = Module.of({name: (model.graph, model.output_names) for name, model in models.items()})
    prepared = prepare_module(module, options)
    compilation = compile_through_cache(prepared)
    entries = {}
    for entry, decisions in zip(prepared.module.entries, compilation.decisions, strict=True):
        model, executable = models[entry.name], compilation.executable.select(entry.name)
        provenance = provenance_of(
            model, prepared, entry, decisions, calibrated=entry.name in options.samples
        )
        entries[entry.name] = _EntryPoint(executable, provenance, model.convention, compilation, model.inputs)
    return Program(entries)
