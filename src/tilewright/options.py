"""Everything, apart from the model, that decides what a compile gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.exchange import Scheduler
from tilewright.graph.passes import PRECISIONS
from tilewright.kernels import LIBRARIES, Library, check_prices
from tilewright.numerics.packing import WEIGHT_FORMATS
from tilewright.partition.choosing import PARALLELISMS
from tilewright.planner.choices import Choices
from tilewright.target import Target

Runs = Sequence[Sequence[Array]]
"""The inputs of each of several runs."""

AUTO = "auto"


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
    chips: int | str | None = None  # a number, or AUTO for the fewest. None is one, unless the plan says
    parallel: str = AUTO
    cluster: str | None = field(default=None, compare=False)  # the Dask scheduler for several chips' work
    stream: bool = False  # whether weights that do not fit stay on the host, and are read in each run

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
        self._check_chips()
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

    def _check_chips(self) -> None:
        if isinstance(self.chips, np.integer):
            object.__setattr__(self, "chips", int(self.chips))
        if self.chips not in (None, AUTO) and not (type(self.chips) is int and self.chips >= 1):
            raise InputError(f"chips must be a whole number of at least 1, or auto, not {self.chips!r}")
        if isinstance(self.chips_asked, int):
            self.target.links.check_chips(self.chips_asked, self.target.name)
        if self.parallel not in PARALLELISMS:
            raise InputError(f"parallel must be one of {', '.join(PARALLELISMS)}, not {self.parallel!r}")
        if self.parallel != AUTO and self.chips is None and not self.fixed.cut:
            raise InputError(f"a {self.parallel} cut needs several chips: say how many, with --chips")
        if self.fixed.by_chip and self.chips_asked == 1:
            raise InputError(f"{self.fixed.source} has choices for several chips: say how many, with --chips")

    @property
    def chips_asked(self) -> int | str:
        """How many chips the options and the plan ask for together, or AUTO."""
        cut = self.fixed.cut
        number = self.chips if isinstance(self.chips, int) else None
        if cut is None:
            return self.chips or 1
        stated = cut.chips or (None if cut.starts is None else (len(cut.starts) + 1) * (cut.ranks or 1))
        if stated and number and stated != number:
            raise InputError(f"{self.fixed.source} is for {stated} chips, and not for {number}")
        return stated or number or AUTO

    def with_usual_precision(self, usual: str) -> "Options":
        """These options, with a model's usual precision if they name none. Packed weights rule out FP8."""
        if self.weight_format and usual == "fp8":
            usual = "f16"
        return replace(self, precision=self.precision or usual)

    @property
    def library(self) -> Library:
        return LIBRARIES[self.kernels]
