"""Small chips' Graphs with link phases in them, written by hand."""

from tilewright.graph.ir import Type
from tilewright.graph.links import Link
from tilewright.graph.module import MAIN, Module
from tilewright.numerics import DType
from tilewright.options import Options
from tilewright.pipeline import compile_module
from tilewright.planner.choices import Choices, read_choices
from tilewright.target import load_target


def vector(size, dtype="f32"):
    return Type((size,), DType[dtype.upper()])


def link(g, sent=(), received=(), name="link"):
    """Add a link phase to a Graph. It offers `sent`, and gives vectors of the types `received`."""
    with g.named(name):
        return g._node(Link(tuple(received)), [g.reshape(x, (x.size,)) for x in sent]).results


def module_of(**graphs):
    """Unlike a whole model, one chip's part may have no outputs."""
    return Module.of({name: (g._block(), list(g._outputs)) for name, g in graphs.items()})


def compile_chip(graph, tiles, precision="model", plan=None):
    fixed = read_choices(plan) if plan else Choices()
    options = Options(precision, load_target("c600", tiles), effort=0, fixed=fixed)
    return compile_module(module_of(**{MAIN: graph}), options)[0]
