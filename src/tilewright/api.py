"""`tw.compile`, `tw.load`, and the Program that they return."""

import copy
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

from tilewright.arrays import Array
from tilewright.errors import InputError, SaturationWarning
from tilewright.exchange import Scheduler
from tilewright.files import replacing
from tilewright.frontends import Convention, Model, import_model
from tilewright.frontends.inputs import checked_input, random_inputs
from tilewright.frontends.samples import gather_samples, with_examples
from tilewright.pipeline import Compiled, Options, compile_graph
from tilewright.planner.choices import Choices, read_choices
from tilewright.program import Executable, file
from tilewright.program.checker import check
from tilewright.progress import busy
from tilewright.reports.accuracy import accuracy_report
from tilewright.reports.catalogue import REPORTS
from tilewright.reports.opportunities import opportunities_report
from tilewright.reports.provenance import provenance_of
from tilewright.reports.summary import summarise
from tilewright.simulator import Chip
from tilewright.target import load_target
from tilewright.viewer import notebook_summary


@dataclass(frozen=True)
class Result:
    """One run on the simulated chip."""

    outputs: list[Array]
    saturated: int  # how many values were clipped to the range of F16 or FP8


class Program:
    """A compiled and checked model. Get one from `tw.compile` or `tw.load`."""

    def __init__(
        self,
        executable: Executable,
        provenance: file.Provenance,
        convention: Convention | None = None,
        compiled: Compiled | None = None,
        examples: Sequence[Array] | None = None,
    ) -> None:
        self._compiled, self._examples = compiled, examples
        self._executable, self._provenance = executable, provenance
        self._convention = convention or Convention([port.name for port in executable.inputs])
        self._unload()

    def _unload(self) -> None:
        self._chip: Chip | None = None
        self._chip_lock = threading.Lock()
        _PROGRAMS.add(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads a chip of its own."""
        return {name: x for name, x in vars(self).items() if name not in ("_chip", "_chip_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._unload()

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return summarise(self._executable, self._provenance)

    @property
    def cycles(self) -> int:
        """Simulated cycles for one run, without host I/O. They do not depend on the inputs."""
        return int(self._summary["cycles"])

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Run, and give the outputs in the types and structure of the model's own framework."""
        return self._convention.rebuild(self._run(self._convention.flatten(inputs, named)).outputs)

    def run(self, *inputs: Any, **named: Any) -> Result:
        """Run on the simulated chip. It is loaded once, and keeps its weights from run to run."""
        return self._run(self._convention.flatten(inputs, named))

    def _run(self, inputs: Sequence[Any]) -> Result:
        ports = self._executable.inputs
        arrays = [checked_input(x, port) for x, port in zip(inputs, ports, strict=True)]
        with self._loaded_chip() as chip:
            outputs, clipped = chip.run(arrays)
        for operation, count in clipped.items():
            message = f"{operation} clipped {count:,} values that were too large for their type or table"
            warnings.warn(message, SaturationWarning, stacklevel=3)
        typed = [x.astype(dtype) for x, dtype in zip(outputs, self._provenance.output_types, strict=True)]
        return Result(typed, clipped.total())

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
        arrays = [checked_input(x, port) for x, port in zip(inputs, ports, strict=True)]
        with self._loaded_chip() as chip:
            return accuracy_report(compiled, self._provenance, chip, arrays)

    @contextmanager
    def _loaded_chip(self) -> Iterator[Chip]:
        with self._chip_lock:
            self._chip = self._chip or Chip(self._executable)
            yield self._chip

    def _with_graph(self, purpose: str) -> Compiled:
        if not self._compiled:
            raise InputError(f"{purpose} needs the model's Graph, which a saved program does not hold")
        return self._compiled

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write the plan's choices as TOML, to be edited and given as `plan`."""
        with replacing(Path(path)) as written:
            written.write(f"{self._provenance.plan}\n".encode())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.twp` file. An earlier file stays whole until the new one is."""
        with busy("Saving"):
            file.save(self._executable, self._provenance, Path(path))

    def _repr_html_(self) -> str:
        return notebook_summary(self._executable, self._provenance)

    def __repr__(self) -> str:
        chip = f"{self._executable.target.tiles} {self._executable.target.name} tiles"
        return f"<Program {self._provenance.model}: {self.cycles:,} simulated cycles on {chip}>"


_PROGRAMS: "WeakSet[Program]" = WeakSet()


def _forget_runs_of_other_threads() -> None:
    """A forked child has only the thread that forked, so a run that another had begun will never end."""
    for program in list(_PROGRAMS):
        if program._chip_lock.locked():
            program._unload()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_runs_of_other_threads)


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
) -> Program:
    """Compile a model for a simulated chip.

    Args:
        model: a `torch.nn.Module`, an `ExportedProgram`, a JAX function, an `onnx.ModelProto`, a
            `tw.Graph`, a built-in model's name, `"hf:ID"`, `"hf:FOLDER"`, or the path of a file.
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
    """
    fixed = Choices() if plan is None else read_choices(_path(plan, "plan"))
    patterns = (keep_f16,) if isinstance(keep_f16, str) else tuple(keep_f16)
    options = Options(precision, load_target(target, tiles), effort, exchange_scheduler, fixed, (), patterns)
    if is_saved(model) and not (weights or state):
        return load_unchanged(model, options, bool(dims) or calibration is not None)
    imported = with_examples(
        import_model(model, example_inputs, dims, weights=weights, state=state), example_inputs
    )
    if calibration is not None:
        options = replace(options, samples=gather_samples(imported, calibration).runs)
    return compile_model(imported, options)


def load(path: str | os.PathLike[str]) -> Program:
    """Open a saved program, and check it as a new one is checked."""
    with busy("Reading"):
        executable, provenance = file.load(_path(path, "saved program"))
    check(executable)
    return Program(executable, provenance)


def _path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a {what} is given by the path of its file, not by {type(path).__name__}")
    return Path(path)


def load_unchanged(path: str | os.PathLike[str], options: Options, otherwise_changed: bool) -> Program:
    if options != Options(None, load_target()) or otherwise_changed:
        raise InputError(
            f"{path} is already compiled, so its sizes, precision, plan and chip cannot be changed"
        )
    return load(path)


def is_saved(model: object) -> bool:
    """By its suffix, or by how it begins."""
    if not isinstance(model, str | os.PathLike):
        return False
    return Path(model).suffix.lower() == ".twp" or file.looks_saved(Path(model))


def compile_model(model: Model, options: Options) -> Program:
    options = replace(options, precision=options.precision or model.precision)
    compiled = compile_graph(model.graph, model.output_names, options)
    provenance = provenance_of(model, compiled, calibrated=bool(options.samples))
    return Program(compiled.executable, provenance, model.convention, compiled, model.inputs)
