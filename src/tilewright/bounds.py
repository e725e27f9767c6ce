"""Limits on what a model may ask for. A few bytes can describe any amount of work, so these come first.

Each is well above any model that fits on a chip.
"""

import math
from collections.abc import Sequence

from tilewright.errors import DoesNotFitError, UnsupportedError

MOST_AXES, MOST_ELEMENTS = 24, 2**31 - 1
MOST_COMPUTED = 2**29
"""Elements of a constant that is computed while compiling, and so takes the host's memory."""
MOST_OPERATIONS, MOST_DEPTH, MOST_ITERATIONS = 200_000, 40, 2**16
MOST_RUNS = 2**24
"""Of the body of a loop within loops: the product of all their counts."""

TO_TRY = "What to try: "
"""In the message of a DoesNotFitError, this comes before the advice."""


class BeyondBoundsError(UnsupportedError):
    """A front end does not go on after this to look for more to refuse."""


def too_large(
    cause: str, tensor: str, needed: int, available: int, advice: Sequence[str] = ()
) -> DoesNotFitError:
    """For what is hopeless before there is a plan. An empty `tensor` means the weights."""
    advice = [*advice, "use a smaller model or batch", "use a lower precision"]
    kind = "temporary" if tensor else "weights"
    report = {
        "fits": False,
        "cause": "size",
        **dict.fromkeys(("tile", "step", "operation")),
        "needed": needed,
        "available": available,
        "tensors": [{"name": tensor or "the weights", "source": "", "kind": kind, "bytes": needed}],
        "advice": advice,
    }
    return DoesNotFitError(f"the model does not fit: {cause}.\n{TO_TRY}{'; '.join(advice)}", report)


def check_shape(sizes: Sequence[int], what: str, most: int = MOST_ELEMENTS) -> None:
    if len(sizes) > MOST_AXES:
        raise BeyondBoundsError(f"{what} has {len(sizes)} axes, and at most {MOST_AXES} are supported")
    if (count := math.prod(size or 1 for size in sizes)) > most:
        cause = f"{what} has the shape {list(sizes)}, and may have at most {most:,} elements"
        raise too_large(cause, what, count, most)


def check_length(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise BeyondBoundsError(
            f"with its calls written out, the model has over {MOST_OPERATIONS:,} operations"
        )


def check_depth(depth: int, what: str) -> None:
    if depth > MOST_DEPTH:
        raise BeyondBoundsError(f"{what} are nested more than {MOST_DEPTH} deep")


def check_iterations(count: int) -> None:
    if count > MOST_ITERATIONS:
        raise BeyondBoundsError(f"a loop runs more than {MOST_ITERATIONS:,} times")


def check_runs(runs: int) -> None:
    if runs > MOST_RUNS:
        raise BeyondBoundsError(f"loops within loops run their body more than {MOST_RUNS:,} times in all")
