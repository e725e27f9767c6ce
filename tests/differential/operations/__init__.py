"""What programs are made of: each operation's bounds, and its spelling in the frameworks that have it."""

from differential.operations import arithmetic, arrays, integers, layers, signals
from differential.operations.table import OPERATIONS

__all__ = ["OPERATIONS", "arithmetic", "arrays", "integers", "layers", "signals"]
