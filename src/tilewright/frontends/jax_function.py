"""A JAX function: traced to HLO, and called afterwards as the function is, with pytrees in and out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tilewright.arrays import Array
from tilewright.blank import blank
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.hlo import translate
from tilewright.frontends.hlo.origins import distinguished
from tilewright.frontends.integers import as_carried
from tilewright.frontends.model import Convention, Model, bind
from tilewright.xla.schema import parsed

INPUT, WEIGHT, STATE, FIXED = "input", "weight", "state", "fixed"


class Leaf(NamedTuple):
    """A leaf of an argument. One that is fixed, such as a string, is no parameter of the module."""

    name: str
    role: str
    example: Any


class Argument(NamedTuple):
    name: str
    structure: Any
    leaves: list[Leaf]
    role: str  # that of its arrays


class JaxConvention(Convention):
    """A call leaves out the state, and may leave out the weights. If given, those must be the chip's."""

    def __init__(self, arguments: Sequence[Argument], types: Sequence[str], results: Any) -> None:
        super().__init__([argument.name for argument in arguments])
        self.arguments, self.types = list(arguments), list(types)
        self.results, self.result_structure = jax.tree.flatten(results)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        states = [x.name for x in self.arguments if x.role == STATE]
        if states and (len(args) + len(kwargs) == len(self.arguments) or kwargs.keys() & states):
            raise InputError(
                f"{states[0]} is state, which stays on the chip: leave it out of the call. "
                "Program.reset gives it its first value again"
            )
        return self.flatten_sample(args, kwargs)

    def flatten_sample(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        for roles in ((INPUT, WEIGHT, STATE), (INPUT, WEIGHT), (INPUT,)):
            arguments = [argument for argument in self.arguments if argument.role in roles]
            if len(args) + len(kwargs) >= len(arguments):
                break
        inputs: list[Any] = []
        for argument, given in zip(arguments, bind([x.name for x in arguments], args, kwargs), strict=True):
            try:
                leaves = argument.structure.flatten_up_to(given)
            except ValueError:
                raise InputError(f"{argument.name} is not nested as it was when it was compiled") from None
            for leaf, value in zip(argument.leaves, leaves, strict=True):
                if leaf.role == INPUT:
                    inputs.append(as_carried(value, leaf.name, self.types[len(inputs)]))
                elif leaf.role != STATE and value is not leaf.example and not _same(value, leaf.example):
                    was = "resident on the chip" if leaf.role == WEIGHT else f"fixed at {leaf.example!r}"
                    raise InputError(
                        f"{leaf.name} is {was}, and cannot change: compile again with the new one"
                    )
        return inputs

    def rebuild(self, outputs: Sequence[Array]) -> Any:
        arrays = [jax.numpy.asarray(x, like.dtype) for x, like in zip(outputs, self.results, strict=True)]
        return self.result_structure.unflatten(arrays)


def _same(given: Any, example: Any) -> bool:
    return bool(np.array_equal(np.asarray(given), np.asarray(example)))


def import_function(
    function: Callable[..., Any],
    example_inputs: Any,
    weights: Sequence[int],
    state: Sequence[int] = (),
    no_weights: bool = False,
) -> Model:
    """With `no_weights`, weights and state may be only shapes, as `jax.eval_shape` gives them."""
    arguments, positional = _arguments(function, example_inputs, weights, state)
    if not no_weights:
        _require_values(arguments)
    try:
        flat, lowered = _lower(function, arguments, positional)
    except (InputError, UnsupportedError):  # perhaps a Python number steers it, or gives a shape
        fixed = [x._replace(leaves=list(map(_fixed_if_a_number, x.leaves))) for x in arguments]
        if not any(_is_number(leaf.example) for x in arguments for leaf in x.leaves):
            raise
        arguments, (flat, lowered) = fixed, _lower(function, fixed, positional)

    leaves = [leaf for argument in arguments for leaf in argument.leaves if leaf.role != FIXED]
    module = parsed("HloModuleProto", lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    resident = {k: _data_of(leaf.example) for k, leaf in enumerate(leaves) if leaf.role == WEIGHT}
    firsts = {k: _data_of(leaf.example) for k, leaf in enumerate(leaves) if leaf.role == STATE}
    translation = translate(module, [leaf.name for leaf in leaves], resident, state=firsts)
    results = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), lowered.out_info[0])

    def reference(*inputs: Array) -> list[Array]:
        given = iter(inputs)
        values = [_like(next(given), x.example) if x.role == INPUT else x.example for x in leaves]
        pairs = zip(jax.tree.leaves(flat(*values)[0]), translation.output_types, strict=True)
        return [np.asarray(x).astype(kind) for x, kind in pairs]

    names = [_joined(path) or "0" for path, _ in jax.tree.leaves_with_path(results)]
    return Model(
        getattr(function, "__name__", type(function).__name__).strip("<>"),
        translation.graph,
        distinguished([f"output{name}" if name[0].isdigit() else name for name in names]),
        JaxConvention(arguments, translation.input_types, results),
        reference,
        "JAX",
        output_types=translation.output_types,
        notices=translation.notices,
    )


def _require_values(arguments: Sequence[Argument]) -> None:
    for leaf in (leaf for argument in arguments for leaf in argument.leaves):
        if leaf.role in (WEIGHT, STATE) and isinstance(leaf.example, jax.ShapeDtypeStruct):
            what = "a weight" if leaf.role == WEIGHT else "state"
            raise InputError(
                f"{leaf.name} is {what}, so it needs values, not only a shape, unless no_weights=True"
            )


def _data_of(array: Any) -> Array:
    """The values of a weight or a state. A key for random numbers is its integers, and a shape is a blank."""
    is_key = hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    if isinstance(array, jax.ShapeDtypeStruct):
        shaped = jax.eval_shape(jax.random.key_data, array) if is_key else array
        return blank(shaped.shape, shaped.dtype)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def _like(array: Array, example: Any) -> Any:
    return np.asarray(array).item() if _is_number(example) else np.asarray(array).astype(example.dtype)


def _arguments(
    function: Callable[..., Any], examples: Any, weights: Sequence[int], state: Sequence[int]
) -> tuple[list[Argument], int]:
    """In the order of the function's parameters, and how many of them are passed by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = inspect.signature(lambda *_: None).parameters.values()
    declared = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    if examples is None:
        raise InputError(
            "a JAX function needs example inputs, which fix its shapes: tw.compile(function, (x,))"
        )
    if isinstance(examples, Mapping):
        positional = next((k for k, name in enumerate(declared) if name not in examples), len(declared))
        named = {name: examples[name] for name in declared if name in examples} | dict(examples)
    else:
        values = examples if type(examples) in (tuple, list) else (examples,)
        names = [*declared, *(f"argument{k}" for k in range(len(declared), len(values)))]
        named, positional = dict(zip(names, values, strict=False)), len(values)
    roles = _roles(len(named), weights, state)
    return [
        _argument(name, x, role) for (name, x), role in zip(named.items(), roles, strict=True)
    ], positional


def _roles(count: int, weights: Sequence[int], state: Sequence[int]) -> list[str]:
    roles = [INPUT] * count
    for keyword, role, positions in (("weights", WEIGHT, weights), ("state", STATE, state)):
        for position in positions:
            if not isinstance(position, int | np.integer) or not -count <= position < count:
                raise InputError(
                    f"{keyword} lists positions among {count} arguments, and {position!r} is not one"
                )
            if roles[position] not in (INPUT, role):
                raise InputError(f"the argument at position {position} cannot be both weights and state")
            roles[position] = role
    return roles


def _argument(name: str, example: Any, role: str) -> Argument:
    found, structure = jax.tree.flatten_with_path(example)
    leaves = []
    for path, leaf in found:
        leaf_name = _joined(path, name)
        is_traced = _is_number(leaf) or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))
        if role == STATE and not is_traced:
            raise InputError(f"{leaf_name} is state, so it must be an array or a number, not {leaf!r}")
        if role == STATE and not isinstance(leaf, jax.ShapeDtypeStruct):
            leaf = jax.numpy.array(leaf)
        elif role == WEIGHT and isinstance(leaf, np.ndarray):
            leaf = leaf.copy()  # so that a change in place is noticed
        leaves.append(Leaf(leaf_name, role if is_traced else FIXED, leaf))
    return Argument(name, structure, leaves, role)


def _joined(path: Sequence[Any], *first: str) -> str:
    return ".".join([*first, *(jax.tree_util.keystr([key], simple=True) for key in path)])


def _is_number(example: Any) -> bool:
    return type(example) in (bool, int, float)


def _fixed_if_a_number(leaf: Leaf) -> Leaf:
    return leaf._replace(role=FIXED) if _is_number(leaf.example) else leaf


def _lower(function: Callable[..., Any], arguments: Sequence[Argument], positional: int) -> tuple[Any, Any]:
    """The function of only the leaves that are traced, and what JAX lowers that to for a CPU.

    That function returns the outputs, and a list of the state's next leaves.
    """

    def flat(*traced: Any) -> Any:
        rest = iter(traced)
        values = [
            x.structure.unflatten([leaf.example if leaf.role == FIXED else next(rest) for leaf in x.leaves])
            for x in arguments
        ]
        by_name = zip((x.name for x in arguments[positional:]), values[positional:], strict=True)
        returned = function(*values[:positional], **dict(by_name))
        return _split_off_state(returned, [x for x in arguments if x.role == STATE])

    jitted = jax.jit(flat, keep_unused=True)
    examples = [leaf.example for x in arguments for leaf in x.leaves if leaf.role != FIXED]
    try:
        return jitted, jitted.trace(*examples).lower(lowering_platforms=("cpu",))
    except InputError:
        raise
    except Exception as error:
        why = str(error).strip().partition("\n")[0] or type(error).__name__
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError | NotImplementedError):
            raise UnsupportedError(f"JAX cannot trace the function: {why}") from error
        raise InputError(f"the function cannot run in JAX on the example inputs: {why}") from error


def _split_off_state(returned: Any, states: Sequence[Argument]) -> tuple[Any, list[Any]]:
    """The outputs, and the state's next leaves. Several states' next values may come as one tuple."""
    if not states:
        return returned, []
    parts = list(returned) if isinstance(returned, tuple | list) else []
    if len(states) > 1 and len(parts) == 2 and isinstance(parts[1], tuple | list):
        parts = [parts[0], *parts[1]]
    if len(parts) != 1 + len(states):
        wanted = ", ".join(["outputs", *(f"the next {x.name}" for x in states)])
        raise InputError(f"a function with state must return a tuple: ({wanted})")
    nexts = []
    for argument, part in zip(states, parts[1:], strict=True):
        leaves, structure = jax.tree.flatten(part)
        if structure != argument.structure:
            raise InputError(
                f"the state {argument.name} is nested as {argument.structure}, "
                f"but the function returns {structure} for it"
            )
        for (name, _, first), leaf in zip(argument.leaves, map(jax.numpy.asarray, leaves), strict=True):
            if (leaf.shape, leaf.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"the state {name} is {first.dtype}{list(first.shape)}, "
                    f"but the function returns {leaf.dtype}{list(leaf.shape)} for it"
                )
            nexts.append(leaf)
    return parts[0], nexts
