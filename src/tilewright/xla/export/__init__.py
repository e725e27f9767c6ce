"""A compiled model in the messages by which XLA's tools read a compiler's decisions."""

from collections.abc import Sequence
from pathlib import Path

from google.protobuf.message import EncodeError

from tilewright.arrays import Array
from tilewright.errors import InputError, UnsupportedError
from tilewright.files import replacing
from tilewright.pipeline import Compiled
from tilewright.program.occupancy import fullest_tile
from tilewright.xla.export.buffers import buffer_assignment
from tilewright.xla.export.module import Module
from tilewright.xla.literals import make_literal, tuple_shape
from tilewright.xla.schema import Message, message


def hlo_proto(compiled: Compiled, name: str, tile: int | None) -> Message:
    """The module with the buffers of one tile: by default, the fullest."""
    tiles = compiled.executable.target.tiles
    if tile is not None and not 0 <= tile < tiles:
        raise InputError(f"there is no tile {tile}: they are numbered from 0 to {tiles - 1}")
    module = Module(compiled, name)
    chosen = fullest_tile(compiled.executable).tile if tile is None else tile
    module.proto.frontend_attributes.map.add(key="tilewright.tile", value=str(chosen))
    return message(
        "HloProto", hlo_module=module.proto, buffer_assignment=buffer_assignment(compiled, module, chosen)
    )


def hlo_snapshot(
    compiled: Compiled, hlo: Message, inputs: Sequence[Array], outputs: Sequence[Array]
) -> Message:
    """A module with its arguments, and the chip's `outputs` as its result."""
    if compiled.model.state:
        raise UnsupportedError("a snapshot cannot hold a model's state, which stays on the chip: use --hlo")
    arguments, results = (
        [make_literal(array.astype(x.dtype.numpy)) for array, x in zip(arrays, values, strict=True)]
        for arrays, values in ((inputs, compiled.model.inputs), (outputs, compiled.model.outputs))
    )
    if len(results) > 1:
        results = [
            message("LiteralProto", shape=tuple_shape([x.shape for x in results]), tuple_literals=results)
        ]
    return message(
        "HloSnapshot", hlo=hlo, arguments=arguments, result=results[0], execution_platform="tilewright"
    )


def pass_metadata(compiled: Compiled) -> Message:
    passes = [
        {
            "pass_id": number,
            "pass_name": name,
            "pipeline_name": "tilewright",
            "start_timestamp_usec": round(1e6 * start),
            "end_timestamp_usec": round(1e6 * end),
        }
        for number, (name, start, end) in enumerate(compiled.passes, 1)
    ]
    return message("HloModuleMetadataProto", pass_metadata=passes)


def save_message(proto: Message, path: Path) -> None:
    try:
        data = proto.SerializeToString()
    except EncodeError as error:
        raise UnsupportedError(f"cannot write {path}: a protobuf message holds at most 2 GB") from error
    with replacing(path) as file:
        file.write(data)
