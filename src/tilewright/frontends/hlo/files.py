"""A file of HLO, of whichever kind its content shows it to be."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.frontends.hlo.entry import Translation, translate
from tilewright.frontends.hlo.text import BYTECODE, module_of_bytecode, module_of_text
from tilewright.frontends.integers import TypedConvention, signed
from tilewright.frontends.model import Model
from tilewright.numerics import beyond_i32
from tilewright.xla.contents import Contents, read_contents


def import_file(path: Path) -> Model:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    try:
        return _model(path.name, _contents(data))
    except InputError as error:
        raise InputError(f"cannot import {path}: {error}") from error


def _contents(data: bytes) -> Contents:
    if data.startswith(BYTECODE):
        return Contents(module_of_bytecode(data))
    try:
        return read_contents(data)
    except InputError:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
        if re.search(r"[\x00-\x08]", text) or not text:
            raise
    return Contents(module_of_text(text))


def _model(name: str, contents: Contents) -> Model:
    translation = translate(contents.module, file=name)
    graph, types = translation.graph, translation.output_types

    def reference(*inputs: Array) -> list[Array]:
        results = zip(graph.evaluate(*inputs), types, strict=True)
        return [x if x.dtype.kind == "f" else x.astype(kind) for x, kind in results]

    model = Model(
        name,
        graph,
        [f"output{k}" for k in range(len(graph.outputs))],
        TypedConvention([x.name for x in graph.inputs], translation.input_types),
        reference,
        output_types=types,
        notices=translation.notices,
    )
    return _with_snapshot(model, translation, contents.arguments(), contents.result())


def _with_snapshot(model: Model, module: Translation, arguments: list[Array], results: list[Array]) -> Model:
    """A result is of use only with the arguments that led to it."""
    if model.graph.inputs and not arguments:
        return model
    for what, arrays, values, types in (
        ("arguments", arguments, module.graph.inputs, module.input_types),
        ("results", results, module.graph.outputs, module.output_types),
    ):
        stored = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays)
        declared = ", ".join(f"{kind}{list(x.shape)}" for x, kind in zip(values, types, strict=True))
        if arrays and stored != declared:
            raise InputError(f"the snapshot's {what} are ({stored}), but its module's are ({declared})")
        for array in arrays:
            if array.dtype == np.int64 and (stray := beyond_i32(array)) is not None:
                raise UnsupportedError(
                    f"the snapshot's {what} hold the int64 {stray}, and the chip's integers have only 32 bits"
                )
    return replace(model, inputs=[signed(x) for x in arguments], stored_outputs=results or None)
