"""Where a tensor's elements are, and how to get them from one layout to another."""

from tilewright.layout.layout import ROW_MAJOR, Cut, Layout, Order
from tilewright.layout.view import View

__all__ = ["ROW_MAJOR", "Cut", "Layout", "Order", "View"]
