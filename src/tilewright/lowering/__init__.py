"""From a Plan to a Program: calls and transfers, supersteps, addresses, and the image of the weights."""

from tilewright.lowering.link import link
from tilewright.lowering.supersteps import form_supersteps
from tilewright.lowering.tasks import lower

__all__ = ["form_supersteps", "link", "lower"]
