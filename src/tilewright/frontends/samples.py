"""Samples to calibrate or evaluate a model on, from files or from Python, as the inputs of whole runs."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arrays import Array
from tilewright.blank import is_blank
from tilewright.errors import InputError
from tilewright.files import read_text
from tilewright.frontends.inputs import checked_input, read_array
from tilewright.frontends.model import Model, Sample, bind
from tilewright.graph import Value
from tilewright.progress import busy

IMAGES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"}
ARRAYS = {".npz", ".npy"}
KINDS = "a folder of images, a text file with a sample on each line, or an .npz"


@dataclass(frozen=True)
class Samples:
    """Each run takes `batch` of the samples, and the first ones fill up the last run."""

    runs: list[list[Array]]
    names: list[str]
    batch: int = 1


def gather_samples(model: Model, given: object) -> Samples:
    """From a path, or from an iterable of inputs, or of what the model's preprocessing takes."""
    with busy("Reading samples"):
        if isinstance(given, str | os.PathLike):
            return _of_path(model, Path(given).expanduser())
        if isinstance(given, Mapping) or not isinstance(given, Iterable):
            raise InputError(
                f"samples are a path or a list of inputs, not {type(given).__name__}: put one in a list"
            )
        items = list(given)
        names = [f"sample {i}" for i in range(len(items))]
        if not items:
            raise InputError("there are no samples: give at least one")
        if all(isinstance(x, str | os.PathLike) for x in items):
            return _preprocessed(model, items, names)
        return _of_arrays(
            model, [(name, _flat(model, x, name)) for name, x in zip(names, items, strict=True)]
        )


def with_examples(model: Model, given: Any) -> Model:
    """Checks example inputs against the model's shapes, and keeps a copy unless they are only shapes."""
    if given is None or not all(map(_has_values, flat_inputs(model, given))):
        return model
    pairs = zip(flat_inputs(model, given), model.graph.arguments, strict=True)
    return replace(model, inputs=[np.array(checked_input(x, value)) for x, value in pairs])


def _has_values(example: Any) -> bool:
    return (isinstance(example, Iterable) or np.isscalar(example)) and not is_blank(example)


def flat_inputs(model: Model, given: Any) -> list[Any]:
    """A tuple, a dict by name, or a lone input, in the order of the Graph's inputs."""
    if isinstance(given, Mapping):
        return model.convention.flatten_sample((), given)
    return model.convention.flatten_sample(given if isinstance(given, tuple | list) else (given,), {})


def _flat(model: Model, given: Any, name: str) -> list[Any]:
    try:
        return flat_inputs(model, given)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def sample_files(path: Path) -> list[Path]:
    """The files that hold the samples: a lone file, or a folder's images, or else its arrays or texts."""
    if not os.path.isdir(path):  # noqa: PTH112 (is_dir raises on a long name)
        return [path]
    files = _files_in(path)
    kinds = ([x for x in files if x.suffix.lower() in suffixes] for suffixes in (IMAGES, ARRAYS, {".txt"}))
    return next(filter(None, kinds), [])


def _of_path(model: Model, path: Path) -> Samples:
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"there is no file or folder named {path}. Samples are {KINDS}")
    files = sample_files(path)
    if images := [file for file in files if file.suffix.lower() in IMAGES]:
        return _preprocessed(model, images, [str(file) for file in images])
    if arrays := [file for file in files if file.suffix.lower() in ARRAYS]:
        return _of_arrays(model, [each for file in arrays for each in _read_arrays(model, file)])
    lines = {
        f"{file}, line {number}": line.strip()
        for file in files
        for number, line in enumerate(_lines_of(file), 1)
        if line.strip()
    }
    if not lines:
        raise InputError(f"{path} holds no samples. They are {KINDS}")
    return _preprocessed(model, list(lines.values()), list(lines))


def _files_in(folder: Path) -> list[Path]:
    """In its subfolders too, but without the hidden ones that file managers and archivers leave."""
    found = [x for x in sorted(folder.rglob("*")) if x.is_file()]
    return [
        x
        for x in found
        if not any(part.startswith((".", "__MACOSX")) for part in x.relative_to(folder).parts)
    ]


def _lines_of(file: Path) -> list[str]:
    text = read_text(file)
    if "\0" in text:
        raise InputError(f"{file} is not text. Samples are {KINDS}")
    return text.replace("\ufeff", "").split("\n")


def _preprocessed(model: Model, samples: Sequence[Sample], names: list[str]) -> Samples:
    if not model.preprocess:
        inputs = ", ".join(x.name for x in model.graph.arguments)
        raise InputError(
            f"{names[0]}: images and text need the preprocessing of an hf: model with one kind of input; "
            f"give this model arrays for {inputs}, as in an .npz"
        )
    return Samples(model.preprocess(samples), names, model.graph.arguments[0].shape[0])


def _read_arrays(model: Model, path: Path) -> list[tuple[str, list[Array]]]:
    """An array for each input, by name or in order. For a lone input, any number of arrays will do."""
    names = [x.name for x in model.graph.arguments]
    arrays = {"arr_0": read_array(path)} if path.suffix.lower() == ".npy" else _read_archive(path)
    if not arrays:
        raise InputError(f"{path} holds no arrays")
    if arrays.keys() >= set(names):  # labels may lie beside them
        return [(str(path), [arrays[name] for name in names])]
    if len(names) == 1:
        return [(f"{path}, {key}" if len(arrays) > 1 else str(path), [x]) for key, x in arrays.items()]
    unnamed = all(key.startswith("arr_") for key in arrays)
    try:
        return [(str(path), bind(names, list(arrays.values()), {}) if unnamed else bind(names, (), arrays))]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_archive(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {key: np.asarray(archive[key]) for key in archive}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a whole .npz file of numbers, as numpy.savez writes: {error}"
        ) from error


def _of_arrays(model: Model, groups: Sequence[tuple[str, Sequence[Any]]]) -> Samples:
    """Each group is one run, a stack of runs, or any number of batch items."""
    ports = model.graph.arguments
    runs: dict[str, list[Array]] = {}
    for name, given in groups:
        try:
            found = _runs([_array(x, port) for x, port in zip(given, ports, strict=True)], ports)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        runs |= {f"{name}, run {i}" if len(found) > 1 else name: run for i, run in enumerate(found)}
    return Samples(list(runs.values()), list(runs))


def _array(given: Any, port: Value) -> Array:
    """Of the port's kind, in whatever shape it has."""
    return checked_input(given, Value(tuple(getattr(given, "shape", port.shape)), port.dtype, port.name))


def _runs(arrays: list[Array], ports: Sequence[Value]) -> list[list[Array]]:
    """An array that has exactly its input's shape serves in every run."""
    stacks = [_stack(x, port) for x, port in zip(arrays, ports, strict=True)]
    counts = {port.name: len(x) for x, port in zip(stacks, ports, strict=True)}
    if len(set(counts.values()) - {1}) > 1:
        listed = ", ".join(f"{count} of {name}" for name, count in counts.items())
        raise InputError(f"the inputs have different numbers of samples: {listed}")
    return [[np.asarray(x[i % len(x)]) for x in stacks] for i in range(max(counts.values(), default=1))]


def _stack(array: Array, port: Value) -> Array:
    shape = port.shape
    if array.shape == shape or (shape[:1] == (1,) and array.shape == shape[1:]):
        return array.reshape(1, *shape)
    if array.shape[1:] == shape and array.size:
        return array
    if array.ndim == len(shape) and array.shape[1:] == shape[1:] and array.size and port.size:
        runs = -(-len(array) // shape[0])
        return array.take(np.arange(runs * shape[0]), axis=0, mode="wrap").reshape(runs, *shape)
    raise InputError(
        f"the input {port.name} must have the shape {list(shape)}, or several of those along a first axis, "
        f"but has {list(array.shape)}"
    )
