"""How many chips a model needs, estimated from the bytes of its weights and state. Nothing is compiled."""

from tilewright.sizing.estimates import Estimate, estimate
from tilewright.sizing.holdings import Holding, Use, holdings_of
from tilewright.sizing.refusing import advising, may_be_hopeless, refuse_before_loading, refuse_hopeless

__all__ = [
    "Estimate",
    "Holding",
    "Use",
    "advising",
    "estimate",
    "holdings_of",
    "may_be_hopeless",
    "refuse_before_loading",
    "refuse_hopeless",
]
