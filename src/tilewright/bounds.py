"""Limits on what a model may ask for. A few bytes can describe any amount of work, so these come first.

Each is well above any model that fits on a chip.
"""

import math
from collections.abc import Sequence

from tilewright.errors import DoesNotFitError, UnsupportedError

MOST_AXES, MOST_ELEMENTS = 24, 2**31 - 1
MOST_OPERATIONS, MOST_DEPTH, MOST_ITERATIONS = 200_000, 40, 2**16


class BeyondBoundsError(UnsupportedError):
    """A front end does not go on after this to look for more to refuse."""


def check_shape(sizes: Sequence[int], what: str) -> None:
    if len(sizes) > MOST_AXES:
        raise BeyondBoundsError(f"{what} has {len(sizes)} axes, and at most {MOST_AXES} are supported")
    if (count := math.prod(size or 1 for size in sizes)) > MOST_ELEMENTS:
        raise DoesNotFitError(
            f"the model does not fit: {what} has the shape {list(sizes)}, "
            f"and no tensor may have more than {MOST_ELEMENTS:,} elements",
            {"needed": count, "available": MOST_ELEMENTS},
        )


def check_length(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise BeyondBoundsError(
            f"with its calls and inner loops written out, the model has over {MOST_OPERATIONS:,} operations"
        )


def check_depth(depth: int, what: str) -> None:
    if depth > MOST_DEPTH:
        raise BeyondBoundsError(f"{what} are nested more than {MOST_DEPTH} deep")


def check_iterations(count: int) -> None:
    if count > MOST_ITERATIONS:
        raise BeyondBoundsError(f"a loop runs more than {MOST_ITERATIONS:,} times")
