"""Refusing, before any work is done, an output that cannot be written or that would destroy an input."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tilewright.cli.options import Request, Trial
from tilewright.errors import InputError
from tilewright.files import is_stream

CHECKPOINT_FILES = (
    *("*config.json", "*.safetensors", "*.bin", "*.index.json"),
    *("tokenizer*", "*token*.json", "vocab*", "merges.txt", "*.model"),
)
"""What `transformers` reads from a model's folder, where a user may also keep programs and reports."""


def files_read(request: Request, trial: Trial | None = None, others: Sequence[str] = ()) -> Iterator[Path]:
    """Every file that these options make a command read. `others` are further models."""
    trial = trial or Trial()
    for model in (request.model, *others):
        yield from _files_of_model(model)
    yield from (
        Path(request.target),
        *(request.images or ()),
        *(request.sounds or ()),
        *(request.plans or ()),
    )
    yield from (Path(text.partition("=")[2].strip() or text) for text in trial.inputs or ())
    for samples in filter(None, (request.calibrate, trial.evaluate)):
        from tilewright.frontends.samples import sample_files

        yield from sample_files(samples.expanduser())


def _files_of_model(model: str) -> Iterator[Path]:
    path = Path(os.path.expanduser(model.removeprefix("hf:")))  # noqa: PTH111 (Path's raises on "~nobody")
    yield path
    if model.startswith("hf:") and os.path.isdir(path):  # noqa: PTH112 (is_dir raises on a long name)
        for pattern in CHECKPOINT_FILES:
            yield from path.glob(pattern)
    elif path.suffix.lower() == ".onnx":
        yield from _external_data(path)


def _external_data(path: Path) -> list[Path]:
    """The files in which an ONNX model keeps its weights."""
    from google.protobuf.message import DecodeError

    try:
        import onnx

        tensors = onnx.load_model_from_string(path.read_bytes()).graph.initializer
    except (ImportError, OSError, DecodeError):
        return []  # the front end will say what is wrong
    return [path.parent / x.value for tensor in tensors for x in tensor.external_data if x.key == "location"]


def check_outputs(outputs: Iterable[Path | None], reads: Iterable[Path] = ()) -> None:
    """Raise InputError for the first output that must not be written."""
    paths: dict[object, Path] = {}
    for path in filter(None, outputs):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: its folder does not exist")
        if _identity(path) in paths:
            raise InputError(f"cannot write {path}: two options name it")
        if not is_stream(path):
            paths[_identity(path)] = path
    if any(path.exists() for path in paths.values()):  # listing the inputs may mean parsing a model
        for identity in map(_identity, reads):
            if identity in paths:
                raise InputError(f"cannot write {paths[identity]}: this command reads it")


def _identity(path: Path) -> object:
    """A value that is equal for all the names of one file, symbolic and hard links included."""
    name = os.path.expanduser(path)  # noqa: PTH111
    try:
        status = Path(name).stat()
    except OSError:
        return os.path.realpath(name)
    return status.st_dev, status.st_ino


def check_outputs_of(
    outputs: list[Path | None],
    request: Request,
    trial: Trial | None = None,
    others: Sequence[str] = (),
) -> None:
    """No output may be an input, except that --save-plan may bring the file of --plan up to date."""
    check_outputs([*outputs, request.save_plan])
    check_outputs(outputs, files_read(request, trial, others))
    check_outputs([request.save_plan], files_read(replace(request, plans=None), trial, others))
