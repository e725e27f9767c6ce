"""Saying what would do for a model that does not fit, and saying so before its weights are loaded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import cast

from tilewright.bounds import TO_TRY, too_large
from tilewright.errors import DoesNotFitError, InputError, UnsupportedError
from tilewright.extras import require_extra
from tilewright.frontends import Model
from tilewright.graph import Block
from tilewright.numerics import DType
from tilewright.options import Options
from tilewright.partition.capacity import weight_room
from tilewright.planner.capacity import refuse_weights
from tilewright.sizing.estimates import estimate, lighter_estimates
from tilewright.sizing.holdings import Holding, Use, holdings_of
from tilewright.workloads import WORKLOADS

CROWDED = 0.5
"""Weights that take this share of their room may be why a model does not fit, so that one more chip helps."""


def refuse_before_loading(model: object, options: Options, without_weights: Callable[[], Model]) -> None:
    """Refuse a built-in or `hf:` model that plainly cannot fit, before its weights are drawn or fetched."""
    if (isinstance(model, str) and model in WORKLOADS) or may_be_hopeless(model, options):
        with suppress(InputError, UnsupportedError):  # the real import will say so, if it is still true then
            imported = without_weights()
            refuse_hopeless(holdings_of([imported.graph]), options.with_usual_precision(imported.precision))


def may_be_hopeless(model: object, options: Options) -> bool:
    """A quick test that most `hf:` models pass: whether all its parameters together may be too many."""
    if options.stream or not (isinstance(model, str) and model.startswith("hf:")):
        return False
    require_extra("torch", "torch", "transformers", "PIL")
    from tilewright.frontends.hugging_face import count_parameters

    try:
        count = count_parameters(model.removeprefix("hf:")) or 0
    except InputError:
        return False
    size = Holding(model, Use.PRODUCT, count, DType.F32).bytes_with(options)
    return size > _most_chips(options) * options.target.chip_bytes


def refuse_hopeless(holdings: Sequence[Holding], options: Options) -> None:
    """Raise DoesNotFitError if the weights and the state alone are more than all the chips have."""
    if options.stream:
        return
    found, chips = estimate(holdings, options), _most_chips(options)
    what = "weights and state" if found.state_bytes else "weights"
    available = chips * options.target.chip_bytes
    try:
        if chips == 1:
            refuse_weights(found.total_bytes, options.target, found.state_bytes)
        elif found.total_bytes > available:
            cause = f"its {what} take {found.total_bytes:,} bytes, and {chips} chips have {available:,}"
            raise too_large(cause, "", found.total_bytes, available)
    except DoesNotFitError as error:
        raise _with_advice(error, holdings, options) from None


@contextmanager
def advising(blocks: Iterable[Block], options: Options) -> Iterator[None]:
    """Add to a DoesNotFitError how many chips would hold these entry points, or which precision would do."""
    try:
        yield
    except DoesNotFitError as error:
        raise _with_advice(error, holdings_of(blocks), options) from None


def _most_chips(options: Options) -> int:
    """How many chips the options allow."""
    asked = options.chips_asked
    return asked if isinstance(asked, int) else options.target.links.most_chips


def _with_advice(error: DoesNotFitError, holdings: Sequence[Holding], options: Options) -> DoesNotFitError:
    """Its report gains `chips`, `precision` and `weight_format`. Each is None if it is not known to help."""
    tried, most = _most_chips(options), options.target.links.most_chips
    found = estimate(holdings, options)
    is_crowded = found.total_bytes >= CROWDED * tried * weight_room(options.target)
    more_chips_may_help = error.report.get("chips", most) is not None
    if options.stream or not (is_crowded and more_chips_may_help):  # the sum of its weights is not the cause
        return DoesNotFitError(
            str(error), dict.fromkeys(("chips", "precision", "weight_format")) | error.report
        )

    advice = []
    chips = cast(int, error.report.get("chips") or max(found.chips, tried + 1))
    if chips <= most and "chips" not in error.report:
        advice.append(f"use {chips} chips, by an estimate (--chips {chips})")
    lighter = list(lighter_estimates(holdings, options))
    enough = next((x for x in lighter if x.chips <= tried), None)
    if enough:
        advice.append(f"use {enough.flag}, which is estimated to fit")
    elif fewer := next((x for x in lighter if x.chips <= most and x.chips < chips), None):
        advice.append(f"use {fewer.flag} and {fewer.chips} chips")
    report = error.report | {
        "chips": chips,
        "precision": enough.precision if enough else None,
        "weight_format": enough.weight_format if enough else None,
        "advice": [*advice, *cast(list[str], error.report.get("advice", []))],
    }
    heading = TO_TRY + "".join(f"{item}; " for item in advice)
    if chips > most and "chips" not in error.report:
        heading = f"It would need about {chips:,} chips, and at most {most} can be joined.\n{heading}"
    return DoesNotFitError(str(error).replace(TO_TRY, heading, 1), report)
