"""Small chips' Graphs with link phases in them, written by hand."""

from tilewright.cache import compile_through_cache
from tilewright.frontends import import_model
from tilewright.graph.ir import Type
from tilewright.graph.links import Link
from tilewright.graph.module import MAIN, Module
from tilewright.numerics import DType
from tilewright.options import Options
from tilewright.pipeline import compile_module, prepare_module
from tilewright.planner.choices import Choices, read_choices
from tilewright.planner.packets import reserve_packets
from tilewright.system_runtime import program_of_chips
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


def compile_chip(graph, tiles, precision="model", plan=None, kernels="published"):
    fixed = read_choices(plan) if plan else Choices()
    options = Options(precision, load_target("c600", tiles), effort=0, fixed=fixed, kernels=kernels)
    return compile_module(module_of(**{MAIN: graph}), options)[0]


def compile_chips(wholes, chips, wirings, tiles=4, target="c600", precision="model"):
    """A Program from the whole model's Graphs by name, each chip's Graphs by name, and their wirings."""
    options = Options(precision, load_target(target, tiles), effort=0)
    models = {name: import_model(graph, None, None) for name, graph in wholes.items()}
    modules = reserve_packets([module_of(**graphs) for graphs in chips], wirings, options.target)
    parts = [compile_through_cache(prepare_module(module, options)) for module in modules]
    return program_of_chips(models, prepare_module(module_of(**wholes), options), parts, wirings)
