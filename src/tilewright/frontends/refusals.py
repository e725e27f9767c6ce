"""The one error that lists everything in a model that cannot be compiled."""

from collections.abc import Mapping, Sequence

from tilewright.errors import UnsupportedError

LISTED = 3


def unsupported(refusals: Mapping[str, Sequence[str]]) -> UnsupportedError:
    """From each thing that is refused to the places where the model uses it."""
    lines = [f"\n  {what}, at {some(places)}" for what, places in refusals.items()]
    return UnsupportedError("the model uses what Tilewright does not support:" + "".join(lines))


def some(places: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(places))
    listed = "; ".join(distinct[:LISTED])
    if len(distinct) > LISTED:
        return f"{listed} and {len(distinct) - LISTED} more"
    return listed
