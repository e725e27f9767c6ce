"""The compiler: every pass by name, from a Graph to a checked Program."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, ParamSpec, TypeVar

from tilewright.arrays import Array
from tilewright.calibration import Finding, use_fp8
from tilewright.errors import InputError, UnsupportedError
from tilewright.exchange import Scheduler
from tilewright.graph import Block, Value
from tilewright.graph.module import MAIN, Module
from tilewright.graph.passes import PRECISIONS, SIMPLIFICATIONS, set_precision
from tilewright.graph.passes.log_sums import sharpen_log_sums
from tilewright.graph.passes.narrowing import warn_of_vanishing_weights
from tilewright.kernels import check_prices
from tilewright.lowering import form_supersteps, link, lower
from tilewright.lowering.empty_ports import with_empty_ports, with_stand_ins, without_empty_ports
from tilewright.lowering.estimates import estimates_of
from tilewright.lowering.probes import Probe, probes_of
from tilewright.lowering.supersteps import Agenda
from tilewright.planner import Limits, Plan
from tilewright.planner.attempts import Planned, plan_module, until_placed
from tilewright.planner.capacity import first_limits
from tilewright.planner.choices import Choices
from tilewright.planner.keys import for_model
from tilewright.program import Executable
from tilewright.program.checker import check
from tilewright.program.file import Estimates
from tilewright.progress import track
from tilewright.target import Target

Arguments = ParamSpec("Arguments")
Form = TypeVar("Form")


@dataclass(frozen=True)
class Options:
    precision: str | None
    target: Target
    effort: int = 1
    scheduler: Scheduler | None = None
    fixed: Choices = field(default_factory=Choices)
    samples: Sequence[Sequence[Array]] = ()  # the inputs of each run to calibrate on
    keep_f16: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.precision, str):
            object.__setattr__(self, "precision", self.precision.lower())
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if not isinstance(self.effort, int) or self.effort not in range(4):
            raise InputError(f"effort must be 0, 1, 2 or 3, not {self.effort!r}")
        if self.scheduler is not None and not callable(self.scheduler):
            raise InputError(f"an exchange scheduler is a function, not {self.scheduler!r}")
        if (self.samples or self.keep_f16) and self.precision not in (None, "fp8"):
            what = "calibrating" if self.samples else "keeping products in F16"
            raise InputError(f"{what} is for the precision fp8, and this is {self.precision}")
        check_prices(self.target)
        if self.precision == "fp8" and not self.target.fp8:
            raise UnsupportedError(
                f"{self.target.name} has no FP8: use the precision f16, or a target that has it, such as c600"
            )


class Passes(list[tuple[str, float, float]]):
    """Each pass that has run: its name, and when it began and ended, in seconds since the epoch."""

    def run(self, step: Callable[Arguments, Form], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Form:
        start, result = time.time(), step(*args, **kwargs)
        self.append((step.__name__, start, time.time()))
        if isinstance(result, Block):
            result.verify()
        return result


class Compiled(NamedTuple):
    """A Program, and all that led to it."""

    model: Block
    options: Options
    graph: Block
    findings: list[Finding]
    limits: Limits
    plan: Plan
    estimates: Estimates
    probes: dict[Value, Probe]
    executable: Executable
    passes: Passes


def prepare(graph: Block, options: Options, passes: Passes, findings: list[Finding]) -> Block:
    samples = [with_stand_ins(sample) for sample in options.samples]
    for simplification in track("Simplifying", [without_empty_ports, *SIMPLIFICATIONS]):
        graph = passes.run(simplification, graph)
    graph = passes.run(set_precision, graph, options.precision or "model")
    graph = passes.run(sharpen_log_sums, graph)
    if options.precision == "fp8":
        capacity = options.target.tiles * options.target.memory.data_bytes
        graph = passes.run(use_fp8, graph, samples, options.keep_f16, capacity, findings)
    return passes.run(warn_of_vanishing_weights, graph)


def compile_graph(model: Block, output_names: Sequence[str], options: Options) -> Compiled:
    passes, target, findings = Passes(), options.target, list[Finding]()
    prepared = Module.of({MAIN: (prepare(model, options, passes, findings), output_names)})
    limits = first_limits(prepared, target, options.effort, for_model(options.fixed, model))

    def search(limits: Limits) -> Planned:
        return passes.run(plan_module, prepared, limits)

    def place(plan: Plan) -> tuple[Agenda, Executable]:
        agenda = passes.run(form_supersteps, passes.run(lower, plan, target.tiles))
        return agenda, passes.run(link, agenda, target, output_names, options.scheduler)

    planned, (agenda, executable) = until_placed(limits, search, place)
    (graph,), limits, plan = planned.module.blocks, planned.limits, planned.plan
    executable = with_empty_ports(executable, model)
    passes.run(check, executable)
    estimates, probes = estimates_of(plan, agenda), probes_of(plan, agenda)
    options = replace(options, samples=())
    return Compiled(model, options, graph, findings, limits, plan, estimates, probes, executable, passes)
