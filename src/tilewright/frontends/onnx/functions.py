"""Operators that ONNX, or the model itself, defines by other operators."""

from collections.abc import Iterator, Mapping, Sequence

import onnx

from tilewright.frontends.onnx.tensors import Tensor, type_proto


def has_definition(schema: onnx.defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def definition(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, operands: Sequence[Tensor | None]
) -> onnx.FunctionProto:
    """It may depend on the node's attributes and on its operands' types."""
    if not schema.has_context_dependent_function:  # type: ignore[attr-defined]
        version = max(schema.function_opset_versions)  # type: ignore[attr-defined]
        found = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        version = max(schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
        types = [b"" if x is None else type_proto(x).SerializeToString() for x in operands]
        found = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.SerializeToString(), types
        )
    function = onnx.FunctionProto.FromString(found)
    function.attribute_proto.extend(
        x.default_value for x in schema.attributes.values() if x.default_value.name
    )
    return function


def called(function: onnx.FunctionProto, caller: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The function's nodes, with the caller's attributes where they refer to those."""
    given = {x.name: x for x in (*function.attribute_proto, *caller.attribute)}
    absent = {name for i, name in enumerate(function.input) if not any(caller.input[i : i + 1])}
    for node in function.node:
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        _substitute(copy, given, absent)
        yield copy


def _substitute(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    node.input[:] = ["" if name in absent else name for name in node.input]
    for attribute in list(node.attribute):
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in given:
            attribute.CopyFrom(given[reference])
            attribute.name = name
        elif reference:
            node.attribute.remove(attribute)
        else:
            for inner in attribute.g.node:
                _substitute(inner, given, absent)
