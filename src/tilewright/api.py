"""`tw.compile`, `tw.load`, and the Program that they return."""

import copy
import os
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.errors import InputError, SaturationWarning
from tilewright.exchange import Scheduler
from tilewright.files import replacing
from tilewright.frontends import Convention, Model, import_model
from tilewright.frontends.inputs import checked_input
from tilewright.frontends.integers import TypedConvention
from tilewright.graph import Block, ops
from tilewright.graph.products import fp8_share
from tilewright.native import Array
from tilewright.pipeline import Compiled, Options, compile_graph
from tilewright.planner.choices import Choices, read_choices
from tilewright.planner.search import name_operations
from tilewright.program import Executable, file
from tilewright.program.checker import check
from tilewright.progress import busy
from tilewright.reports.catalogue import REPORTS
from tilewright.reports.drawing import draw
from tilewright.reports.opportunities import opportunities_report
from tilewright.reports.summary import summarise
from tilewright.reports.viewer import notebook_summary
from tilewright.simulator import Chip
from tilewright.target import load_target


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
    ) -> None:
        self._compiled = compiled
        self._executable, self._provenance = executable, provenance
        self._convention = convention or Convention([port.name for port in executable.inputs])
        self._chip: Chip | None = None
        self._chip_lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy loads a chip of its own."""
        return {name: x for name, x in vars(self).items() if name not in ("_chip", "_chip_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _chip=None, _chip_lock=threading.Lock())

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
        with self._chip_lock:
            self._chip = self._chip or Chip(self._executable)
            outputs, clipped = self._chip.run(arrays)
        for operation, count in clipped.items():
            message = f"{operation} clipped {count:,} values that were too large for their type or table"
            warnings.warn(message, SaturationWarning, stacklevel=3)
        typed = [x.astype(dtype) for x, dtype in zip(outputs, self._provenance.output_types, strict=True)]
        return Result(typed, clipped.total())

    def report(self, name: str) -> Any:
        """A report as plain data: "summary", or one of those of `tilewright report`."""
        if name == "summary":
            return copy.deepcopy(self._summary)
        if name in REPORTS:
            return REPORTS[name](self._executable, self._provenance)
        if name == "opportunities":
            return opportunities_report(self._with_graph("the opportunity report"))
        names = ", ".join(sorted(["summary", "opportunities", *REPORTS]))
        raise InputError(f"there is no report named {name!r}; there are: {names}")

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


def compile(
    model: Any,
    example_inputs: Any = None,
    precision: str | None = None,
    target: str | os.PathLike[str] = "c600",
    tiles: int | None = None,
    calibration: Iterable[Any] | None = None,
    plan: str | os.PathLike[str] | None = None,
    effort: int = 1,
    weights: Sequence[int] = (),
    exchange_scheduler: Scheduler | None = None,
    *,
    dims: Mapping[str, int] | None = None,
) -> Program:
    """Compile a model for a simulated chip.

    Args:
        model: a `torch.nn.Module`, an `ExportedProgram`, a `tw.Graph`, a built-in model's name,
            `"hf:ID"`, `"hf:FOLDER"`, or the path of a saved program.
        example_inputs: a tuple, or a dict by name. Only a `torch.nn.Module` needs them.
        precision: "model" keeps the model's types, "f16", or "fp8" for F16 with FP8 products.
            The default is "model", except that each built-in model has its own.
        target: "c600", "bow", "gc200", or the path of a TOML file that changes one of them.
        tiles: how many of its tiles to use; by default, all.
        plan: a TOML file of choices to keep, as `Program.save_plan` writes.
        effort: from 0 to 3, how widely to search for the rest of the plan.
        weights: the positions of a JAX function's arguments that are packed once and stay resident.
        exchange_scheduler: a function from a phase's arrays to each transfer's start, in place of ours.
        dims: sizes of a built-in, `hf:` or ONNX model, by name.
    """
    fixed = Choices() if plan is None else read_choices(_path(plan, "plan"))
    options = Options(precision, load_target(target, tiles), effort, exchange_scheduler, fixed)
    if is_saved(model) and not weights:
        return load_unchanged(model, options, dims)
    imported = import_model(model, example_inputs, dims, weights=weights)
    if example_inputs is not None and type(imported.convention) in (
        Convention,
        TypedConvention,
    ):  # shapes that must agree
        given = example_inputs if isinstance(example_inputs, tuple | list | Mapping) else (example_inputs,)
        args, kwargs = ((), given) if isinstance(given, Mapping) else (given, {})
        for x, value in zip(imported.convention.flatten(args, kwargs), imported.graph.inputs, strict=True):
            checked_input(x, value)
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


def load_unchanged(path: str | os.PathLike[str], options: Options, dims: Mapping[str, int] | None) -> Program:
    if options != Options(None, load_target()) or dims:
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
    precision = options.precision or model.precision
    compiled = compile_graph(model.graph, model.output_names, replace(options, precision=precision))
    graph, plan = compiled.graph, compiled.plan
    in_f16 = frozenset(
        node for node, key in name_operations(graph).items() if plan.choices[key].precision == "f16"
    )
    provenance = file.Provenance(
        model.name,
        precision,
        tuple(model.output_types or (value.dtype.numpy.name for value in model.graph.outputs)),
        tuple(model.classes),
        (*model.notices, *_notes(model.graph, graph)),
        fp8_share(graph, in_f16),
        plan.estimated_cycles,
        compiled.estimates,
        str(plan.choices),
        draw(plan),
    )
    return Program(compiled.executable, provenance, model.convention, compiled)


def _notes(original: Block, compiled: Block) -> list[str]:
    """Where the chip computes something other than what the model says."""
    before, after = ({node.op for node in block.walk()} for block in (original, compiled))
    notes = []
    if ops.Map("gelu") in before and ops.Map("gelu") not in after and ops.Map("gelu_tanh") in after:
        notes.append("Exact GELU runs in its tanh form, which is within 0.0005 of it.")
    if any(isinstance(op, ops.MatMul) and op.scales for op in after):
        notes.append("FP8 activations are not calibrated: their scale is 2^0, so they clip beyond ±240.")
    return notes
