"""What a protobuf file of HLO holds. Nothing in it names its kind, so each is tried until one makes sense.

    HloSnapshot               an HloProto, arguments and a result
    HloUnoptimizedSnapshot    a module and arguments
    HloProto                  a module, in the same field as the one above has it
    HloModuleProto

XLA dumps an HloUnoptimizedSnapshot in a form that can exceed protobuf's 2 GB: the message's length, the
message without its arguments, and then each argument's shape, after its length, and its bytes.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from tilewright.arrays import Array
from tilewright.errors import InputError
from tilewright.xla.literals import read_literal, read_raw
from tilewright.xla.schema import Message, parsed


@dataclass(frozen=True)
class Contents:
    """A module. The rest is read only when it is asked for, so that the module is judged first."""

    module: Message
    stored_arguments: Sequence[Message] = ()
    stored_result: Message | None = None
    appended: bytes = b""
    appended_count: int = 0

    def arguments(self) -> list[Array]:
        """The stored arguments, with tuples flattened."""
        arrays = [array for literal in self.stored_arguments for array in read_literal(literal)]
        stream = io.BytesIO(self.appended)

        def take(count: int) -> bytes:
            if not 0 <= count <= len(self.appended) - stream.tell():
                raise InputError("the snapshot is cut short, in its arguments")
            return stream.read(count)

        for _ in range(self.appended_count):
            try:
                shape = parsed("ShapeProto", take(int.from_bytes(take(8), "little")))
            except DecodeError:
                raise InputError("the shape of one of the snapshot's arguments is damaged") from None
            arrays += read_raw(shape, take)
        return arrays

    def result(self) -> list[Array]:
        return [] if self.stored_result is None else read_literal(self.stored_result)


def read_contents(data: bytes) -> Contents:
    if not data:
        raise InputError("it is empty")
    for reader in (_snapshot, _unoptimised, _bare, _delimited):
        with suppress(DecodeError):
            if _is_whole((contents := reader(data)).module):
                return contents
    raise InputError(
        "it is not a whole HloModuleProto, HloProto, HloSnapshot or HloUnoptimizedSnapshot: "
        "it may have been cut short, or be another kind of file"
    )


def _is_whole(module: Message) -> bool:
    entries = [c for c in module.computations if c.id == module.entry_computation_id]
    return any(c.name == module.entry_computation_name and c.instructions for c in entries)


def _snapshot(data: bytes) -> Contents:
    snapshot = parsed("HloSnapshot", data)
    result = snapshot.result if snapshot.HasField("result") else None
    return Contents(snapshot.hlo.hlo_module, snapshot.arguments, result)


def _unoptimised(data: bytes, appended: bytes = b"") -> Contents:
    snapshot = parsed("HloUnoptimizedSnapshot", data)
    if not snapshot.partitions:
        return Contents(snapshot.hlo_module)
    first = snapshot.partitions[0]
    return Contents(snapshot.hlo_module, first.arguments, None, appended, len(first.arguments_descriptors))


def _bare(data: bytes) -> Contents:
    return Contents(parsed("HloModuleProto", data))


def _delimited(data: bytes) -> Contents:
    start = next((i + 1 for i, byte in enumerate(data[:5]) if byte < 0x80), 0)
    stop = start + sum((byte & 0x7F) << 7 * i for i, byte in enumerate(data[:start]))
    if stop > len(data):
        raise DecodeError
    return _unoptimised(data[start:stop], data[stop:])
