"""A whole module: its parameters become inputs, weights or state, and its root the outputs."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.hlo import rules  # noqa: F401 (which fills RULES)
from tilewright.frontends.hlo.bounds import check_bounds
from tilewright.frontends.hlo.module import Computation, computations_of
from tilewright.frontends.hlo.notices import notices
from tilewright.frontends.hlo.origins import distinguished
from tilewright.frontends.hlo.translator import Translator, carrier, leaves, nested
from tilewright.frontends.integers import signed
from tilewright.frontends.refusals import unsupported
from tilewright.graph import Block, Value
from tilewright.xla.literals import arrays_in, held_as, type_of
from tilewright.xla.schema import Message


class Translation(NamedTuple):
    graph: Block
    input_types: list[str]  # NumPy's names
    output_types: list[str]
    notices: list[str]


def translate(
    module: Message,
    names: Sequence[str] = (),
    weights: Mapping[int, Array] | None = None,
    file: str = "",
    state: Mapping[int, Array] | None = None,
) -> Translation:
    """`names`, `weights` and `state` go by position among the parameters' arrays, with tuples flattened.

    `state` has the first values of the parameters that stay on the chip. The module's last outputs are
    their next values, in the order of `state`.
    """
    computations, weights, state = computations_of(module), weights or {}, state or {}
    check_bounds(computations)
    entry, t = computations[-1], Translator(module, file)
    t.has_state = bool(state)
    shapes = [shape for x in entry.parameters for shape in arrays_in(x.proto.shape)]
    if names and len(names) != len(shapes):
        raise UnsupportedError(f"the module takes {len(shapes)} arrays, but the function takes {len(names)}")
    resident = {**weights, **state}
    values = []
    for k, (name, shape) in enumerate(zip(distinguished(names or _names(entry)), shapes, strict=True)):
        values.append(_argument(t, name, shape, resident.get(k), is_state=k in state))
    rest = iter(values)
    outputs = leaves(t.call(entry, [nested(x.proto.shape, rest) for x in entry.parameters]))
    if any(type_of(shape) == "complex64" for shape in (*shapes, *arrays_in(entry.root.proto.shape))):
        t.refusals["a parameter or result of the type complex64"].append(entry.name)
    if t.refusals:
        raise unsupported(t.refusals)
    if not outputs:
        raise InputError("the module has no outputs")
    count = len(outputs) - len(state)
    updates = {values[k]: x for k, x in zip(state, outputs[count:], strict=True) if x.size}
    return Translation(
        t.model(outputs[:count], updates),
        [held_as(type_of(shape)) for k, shape in enumerate(shapes) if k not in resident],
        [held_as(type_of(shape)) for shape in arrays_in(entry.root.proto.shape)][:count],
        list(notices(module, computations)),
    )


def _argument(t: Translator, name: str, shape: Message, data: Array | None, is_state: bool) -> Value:
    """An input if it has no `data`, and otherwise a weight or a state."""
    try:
        dtype = carrier(shape)
    except UnsupportedError:  # the parameter will say so, under its own name
        return leaves(t.stand_in(shape))[0]
    if data is None:
        return t.g.input(name, shape.dimensions, dtype)
    try:
        if is_state and data.size:
            return t.g.state(name, signed(data), dtype)
        return t.g.constant(signed(data), name, dtype)
    except UnsupportedError as error:
        t.refusals[str(error)].append(name)
        return leaves(t.stand_in(shape))[0]


def _names(entry: Computation) -> list[str]:
    """As JAX recorded them, or without XLA's serial numbers: "p['w'][0]" is "p.w.0", and "x.1" is "x"."""
    names = []
    for x in entry.parameters:
        recorded, count = x.proto.metadata.op_name, len(list(arrays_in(x.proto.shape)))
        name = recorded if recorded and "/" not in recorded else re.sub(r"\.\d+$", "", x.proto.name)
        name = ".".join(re.findall(r"[\w-]+", name)) or f"argument{x.proto.parameter_number}"
        names += [f"{name}.{k}" for k in range(count)] if x.type == "tuple" else [name] * count
    return names
