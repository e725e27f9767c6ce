"""The first form: what to compute."""

from tilewright.graph.builder import Graph
from tilewright.graph.ir import Block, Node, Op, Origin, Value

__all__ = ["Block", "Graph", "Node", "Op", "Origin", "Value"]
