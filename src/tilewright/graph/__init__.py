"""The first form: what to compute."""

from tilewright.graph.builder import Graph
from tilewright.graph.ir import Block, Node, Op, Origin, Value
from tilewright.graph.user_kernel import Kernel

__all__ = ["Block", "Graph", "Kernel", "Node", "Op", "Origin", "Value"]
