"""Everything, apart from the model, that decides what a compile gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.exchange import Scheduler
from tilewright.graph.passes import PRECISIONS
from tilewright.kernels import LIBRARIES, Library, check_prices
from tilewright.numerics.packing import WEIGHT_FORMATS
from tilewright.planner.choices import Choices
from tilewright.target import Target

Runs = Sequence[Sequence[Array]]
"""The inputs of each of several runs."""


@dataclass(frozen=True)
class Options:
    precision: str | None
    target: Target
    effort: int = 1
    scheduler: Scheduler | None = None
    fixed: Choices = field(default_factory=Choices)
    samples: Mapping[str, Runs] = field(default_factory=dict)  # to calibrate each entry point on
    keep_f16: Sequence[str] = ()
    keep_f32: Sequence[str] = ()
    kernels: str = "published"
    full_precision: frozenset[str] = frozenset()  # the entry points that keep their own types
    fp8_state: tuple[str, ...] = ()  # the state whose name starts with one of these is kept in FP8
    no_weights: bool = False  # whether the Program is only to report on, and holds no weights
    weight_format: str | None = None  # what the weights are rounded to, and kept packed in
    quantised: bool = False  # whether the model came with quantised weights

    def __post_init__(self) -> None:
        if isinstance(self.precision, str):
            object.__setattr__(self, "precision", self.precision.lower())
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if not isinstance(self.effort, int) or self.effort not in range(4):
            raise InputError(f"effort must be 0, 1, 2 or 3, not {self.effort!r}")
        if self.kernels not in tuple(LIBRARIES):
            raise InputError(f"kernels must be {' or '.join(LIBRARIES)}, not {self.kernels!r}")
        if self.scheduler is not None and not callable(self.scheduler):
            raise InputError(f"an exchange scheduler is a function, not {self.scheduler!r}")
        if (self.samples or self.keep_f16) and self.precision not in (None, "fp8"):
            what = "calibrating" if self.samples else "keeping products in F16"
            raise InputError(f"{what} is for the precision fp8, and this is {self.precision}")
        self._check_weight_format()
        check_prices(self.target)
        if self.precision == "fp8" and not self.target.fp8:
            raise UnsupportedError(
                f"{self.target.name} has no FP8: use the precision f16, or a target that has it, such as c600"
            )

    def _check_weight_format(self) -> None:
        if isinstance(self.weight_format, str):
            object.__setattr__(self, "weight_format", self.weight_format.lower())
        if self.weight_format not in (None, *WEIGHT_FORMATS):
            formats = " or ".join(WEIGHT_FORMATS)
            raise InputError(f"the weight format must be {formats}, not {self.weight_format!r}")
        if self.weight_format and self.precision == "fp8":
            raise InputError(
                f"{self.weight_format} weights are expanded to F16, so they cannot be used at the precision "
                "fp8, whose weights are FP8: use the precision f16, or no weight format"
            )

    @property
    def library(self) -> Library:
        return LIBRARIES[self.kernels]
