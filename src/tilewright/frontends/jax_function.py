"""A JAX function: traced to HLO, and called afterwards as the function is, with pytrees in and out."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.hlo import translate
from tilewright.frontends.hlo.origins import distinguished
from tilewright.frontends.integers import as_carried
from tilewright.frontends.model import Convention, Model, bind
from tilewright.xla.schema import parsed

INPUT, WEIGHT, FIXED = "input", "weight", "fixed"


class Leaf(NamedTuple):
    """A leaf of an argument. One that is fixed, such as a string, is no parameter of the module."""

    name: str
    role: str
    example: Any


class Argument(NamedTuple):
    name: str
    structure: Any
    leaves: list[Leaf]
    resident: bool


class JaxConvention(Convention):
    """Weights may be left out of a call. If they are given, they must be those that are on the chip."""

    def __init__(self, arguments: Sequence[Argument], types: Sequence[str], results: Any) -> None:
        super().__init__([argument.name for argument in arguments])
        self.arguments, self.types = list(arguments), list(types)
        self.results, self.result_structure = jax.tree.flatten(results)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        whole = len(args) + len(kwargs) >= len(self.arguments)
        arguments = [argument for argument in self.arguments if whole or not argument.resident]
        inputs: list[Any] = []
        for argument, given in zip(arguments, bind([x.name for x in arguments], args, kwargs), strict=True):
            try:
                leaves = argument.structure.flatten_up_to(given)
            except ValueError:
                raise InputError(f"{argument.name} is not nested as it was when it was compiled") from None
            for leaf, value in zip(argument.leaves, leaves, strict=True):
                if leaf.role == INPUT:
                    inputs.append(as_carried(value, leaf.name, self.types[len(inputs)]))
                elif value is not leaf.example and not _same(value, leaf.example):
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


def import_function(function: Callable[..., Any], example_inputs: Any, weights: Sequence[int]) -> Model:
    arguments, positional = _arguments(function, example_inputs, weights)
    try:
        flat, lowered = _lower(function, arguments, positional)
    except (InputError, UnsupportedError):  # perhaps a Python number steers it, or gives a shape
        fixed = [x._replace(leaves=list(map(_fixed_if_a_number, x.leaves))) for x in arguments]
        if not any(_is_number(leaf.example) for x in arguments for leaf in x.leaves):
            raise
        arguments, (flat, lowered) = fixed, _lower(function, fixed, positional)

    leaves = [leaf for argument in arguments for leaf in argument.leaves if leaf.role != FIXED]
    module = parsed("HloModuleProto", lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    resident = {k: np.asarray(leaf.example) for k, leaf in enumerate(leaves) if leaf.role == WEIGHT}
    translation = translate(module, [leaf.name for leaf in leaves], resident)
    results = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), lowered.out_info)

    def reference(*inputs: Array) -> list[Array]:
        given = iter(inputs)
        values = [_like(next(given), x.example) if x.role == INPUT else x.example for x in leaves]
        pairs = zip(jax.tree.leaves(flat(*values)), translation.output_types, strict=True)
        return [np.asarray(x).astype(kind) for x, kind in pairs]

    names = [_joined(path) or "0" for path, _ in jax.tree.leaves_with_path(results)]
    return Model(
        getattr(function, "__name__", type(function).__name__).strip("<>"),
        translation.graph,
        distinguished(["output" * name[0].isdigit() + name for name in names]),
        JaxConvention(arguments, translation.input_types, results),
        reference,
        "JAX",
        output_types=translation.output_types,
        notices=translation.notices,
    )


def _like(array: Array, example: Any) -> Any:
    return np.asarray(array).item() if _is_number(example) else np.asarray(array).astype(example.dtype)


def _arguments(
    function: Callable[..., Any], examples: Any, weights: Sequence[int]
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
    for position in weights:
        if not isinstance(position, int | np.integer) or not -len(named) <= position < len(named):
            raise InputError(
                f"weights lists positions among {len(named)} arguments, and {position!r} is not one"
            )
    resident = {position % len(named) for position in weights}
    return [_argument(name, x, k in resident) for k, (name, x) in enumerate(named.items())], positional


def _argument(name: str, example: Any, resident: bool) -> Argument:
    found, structure = jax.tree.flatten_with_path(example)
    leaves = []
    for path, leaf in found:
        traced = _is_number(leaf) or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))
        if resident and isinstance(leaf, np.ndarray):
            leaf = leaf.copy()  # so that a change in place is noticed
        leaves.append(Leaf(_joined(path, name), (WEIGHT if resident else INPUT) if traced else FIXED, leaf))
        if resident and isinstance(leaf, jax.ShapeDtypeStruct):
            raise InputError(f"{leaves[-1].name} is a weight, so it needs values, not only a shape")
    return Argument(name, structure, leaves, resident)


def _joined(path: Sequence[Any], *first: str) -> str:
    return ".".join([*first, *(jax.tree_util.keystr([key], simple=True) for key in path)])


def _is_number(example: Any) -> bool:
    return type(example) in (bool, int, float)


def _fixed_if_a_number(leaf: Leaf) -> Leaf:
    return leaf._replace(role=FIXED) if _is_number(leaf.example) else leaf


def _lower(function: Callable[..., Any], arguments: Sequence[Argument], positional: int) -> tuple[Any, Any]:
    """The function of only the leaves that are traced, and what JAX lowers that to for a CPU."""

    def flat(*traced: Any) -> Any:
        rest = iter(traced)
        values = [
            x.structure.unflatten([leaf.example if leaf.role == FIXED else next(rest) for leaf in x.leaves])
            for x in arguments
        ]
        by_name = zip((x.name for x in arguments[positional:]), values[positional:], strict=True)
        return function(*values[:positional], **dict(by_name))

    jitted = jax.jit(flat, keep_unused=True)
    examples = [leaf.example for x in arguments for leaf in x.leaves if leaf.role != FIXED]
    try:
        return jitted, jitted.trace(*examples).lower(lowering_platforms=("cpu",))
    except Exception as error:
        why = str(error).strip().partition("\n")[0] or type(error).__name__
        if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError | NotImplementedError):
            raise UnsupportedError(f"JAX cannot trace the function: {why}") from error
        raise InputError(f"the function cannot run in JAX on the example inputs: {why}") from error
