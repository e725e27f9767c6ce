"""What a module asks for that changes no value, and that the chip has no use for: ignored, and said so."""

from collections.abc import Iterator, Sequence

from tilewright.frontends.hlo.module import Computation
from tilewright.xla.schema import Message


def notices(module: Message, computations: Sequence[Computation]) -> Iterator[str]:
    protos = [x.proto for computation in computations for x in computation.instructions]
    if module.input_output_alias.entries:
        yield "Aliasing of inputs and outputs is ignored: each output is a new array."
    if module.buffer_donor.entries:
        yield "Donation is ignored: the arguments stay as they are."
    if any(x.HasField("sharding") or "Sharding" in x.custom_call_target for x in protos):
        yield "Sharding is ignored: the whole model runs on one chip, in layouts that the planner chooses."
    if any(x.control_predecessor_ids for x in protos):
        yield "Control edges are ignored: nothing has a side effect, so data alone orders the operations."
    if any(any(x.precision_config.operand_precision) or x.precision_config.algorithm for x in protos):
        yield "The precision settings of products are ignored: their types and `precision` decide."
    if any(x.result_accuracy.ByteSize() for x in protos):
        yield "Requests for a result's accuracy are ignored: the chip has one kernel for each function."
