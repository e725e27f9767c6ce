import numpy as np
import pytest
from command_line import figures, tilewright
from google.protobuf import descriptor_pb2, message_factory
from random_graphs import RandomGraph
from support import assert_close, normal, shared, stateful_nested_loops
from xla_support import run_on_cpu

import tilewright as tw
from tilewright.frontends import import_model
from tilewright.graph import Op, composites, ops
from tilewright.graph.experts import Experts
from tilewright.graph.links import Link
from tilewright.graph.packed import Packed
from tilewright.kernels.functions import FUNCTIONS
from tilewright.xla import export
from tilewright.xla.export.operations import emit
from tilewright.xla.schema import parsed

MODEL = ["siglip-so400m", "--tiles=12", "--effort=0"]
MODEL += [f"--dim={dim}" for dim in ("layers=2", "tokens=19", "width=32", "heads=2", "hidden=40")]


def assert_round_trip(g, inputs, tmp_path):
    proto = export.hlo_proto(tw.compile(g, tiles=3, effort=0)._compiled, "a graph", None)
    export.save_message(proto, tmp_path / "graph.pb")
    again = import_model(tmp_path / "graph.pb").reference(*inputs)
    for outputs in (run_on_cpu(proto.hlo_module.SerializeToString(), inputs), again):
        for got, wanted in zip(outputs, g.evaluate(*inputs), strict=True):
            assert_close(got, wanted)


@pytest.mark.parametrize("seed", range(25))
def test_xla_gives_the_references_answer_for_any_graph_and_so_does_importing_it_again(seed, tmp_path):
    model = RandomGraph(seed)
    assert_round_trip(model.g, model.inputs, tmp_path)


def test_every_function_and_overlapping_windows(tmp_path):
    g, inputs = tw.Graph(), [np.float32([0.3, 0.6, 0.9]), np.int32([1, 2, 3]), normal(1, 2, 9, 8)]
    floats, integers, picture = g.input("f", [3]), g.input("i", [3], "i32"), g.input("p", (1, 2, 9, 8))
    for name, function in FUNCTIONS.items():
        x = g.map("add", floats, name == "acosh") if "f" in function.kinds else integers
        first = g.map("gt", x, 0.5) if name == "select" else x
        g.output(g.map(name, *[first, g.slice(x, 0, step=-1), x][: function.arity]))
    g.output(
        composites.convolution(g, picture, g.constant(normal(4, 2, 3, 3)), None, (2, 1), [(1, 1), (2, 0)])
    )
    assert_round_trip(g, inputs, tmp_path)


def test_scatters(tmp_path):
    g, inputs = tw.Graph(), [normal(5, 3), np.int32([4, 0, 4, 7]), normal(4, 3)]
    operands = g.input("x", (5, 3)), g.input("at", (4,), "i32"), g.input("rows", (4, 3))
    for function in ("sum", "prod", "max", "min"):
        g.output(g.scatter(function, *operands, drop_quietly=True))
    assert_round_trip(g, inputs, tmp_path)


def test_every_kind_of_operation_can_be_exported():
    # Experts and Packed have become other operations by then, and several chips are not exported.
    assert set(Op.__subclasses__()) - {ops.Repeat, Experts, Packed, Link} <= emit.registry.keys()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xla")
    files = [x for name in ("hlo", "snapshot", "passes") for x in (f"--{name}", folder / f"{name}.pb")]
    summary = figures("export", *MODEL, *files)
    tilewright("compile", *MODEL, "-o", folder / "model.twp")
    return folder, summary


def test_buffers_are_the_placers_and_belong_to_instructions(exported):
    folder, summary = exported
    proto, program = (
        parsed("HloProto", (folder / "hlo.pb").read_bytes()),
        tw.load(folder / "model.twp")._executable,
    )
    placed = program.buffers[program.buffers["tile"] == summary["fullest_tile"]["tile"]]
    assignment, (allocation,) = proto.buffer_assignment, proto.buffer_assignment.buffer_allocations
    assert [(x.offset + 0x4C000, x.size) for x in allocation.assigned] == placed[["address", "size"]].tolist()
    instructions = {
        x.id: x for computation in proto.hlo_module.computations for x in computation.instructions
    }
    scheduled = [i for entry in proto.hlo_module.schedule.sequences for i in entry.value.instruction_ids]
    assert sorted(scheduled) == sorted(instructions)
    owners = [instructions[x.defined_at.instruction_id].metadata.op_name for x in assignment.logical_buffers]
    agreeing = [
        owner == program.labels[label][0] for owner, label in zip(owners, placed["label"], strict=True)
    ]
    assert np.mean(agreeing) > 0.95
    sizes = [
        assignment.logical_buffers[x.buffer_id].size * (-1) ** x.kind
        for x in assignment.heap_simulator_traces[0].events
    ]
    assert max(np.cumsum(sizes)) == summary["fullest_tile"]["constants"] + summary["fullest_tile"]["live"]


def test_a_snapshot_holds_the_chips_result_and_the_passes_are_timed(exported):
    folder, _ = exported
    found = figures("run", folder / "snapshot.pb", "--tiles=12", "--effort=0")
    assert found["reference"] == "the snapshot's stored result"
    assert 0.99 < found["cosine"] < 0.99999  # F32 beside the stored FP8
    passes = parsed("HloModuleMetadataProto", (folder / "passes.pb").read_bytes()).pass_metadata
    assert {"simplify", "make_plan", "link", "check"} <= {x.pass_name for x in passes}
    assert all(0 < x.start_timestamp_usec <= x.end_timestamp_usec for x in passes)


@pytest.mark.parametrize(
    ("name", "kind"), [("hlo", "HloProto"), ("snapshot", "HloSnapshot"), ("passes", "HloModuleMetadataProto")]
)
def test_xlas_full_schema_knows_every_field(exported, name, kind):
    files = descriptor_pb2.FileDescriptorSet.FromString(
        shared("data/hlo/hlo_descriptor_set.pb").read_bytes()
    ).file
    proto = message_factory.GetMessages(files)[f"xla.{kind}"].FromString(
        (exported[0] / f"{name}.pb").read_bytes()
    )
    size = proto.ByteSize()
    proto.DiscardUnknownFields()
    assert proto.ByteSize() == size > 0


def test_a_tile_must_exist_and_a_saved_program_has_no_module(exported, tmp_path):
    command = ["export", "--hlo", tmp_path / "a.pb"]
    assert (
        "from 0 to 7" in tilewright(*command, "gemm", "--dim=m=4", "--tiles=8", "--tile=8", status=2).stderr
    )
    assert "needs the model's Graph" in tilewright(*command, exported[0] / "model.twp", status=2).stderr


def test_state_becomes_the_last_parameters_and_results_around_nested_loops():
    compiled = tw.compile(stateful_nested_loops(), tiles=3, effort=0)._compiled
    proto, inputs = export.hlo_proto(compiled, "a graph", None), [normal(4, 4, 32), normal(4, 32, seed=1)]
    outputs = run_on_cpu(proto.hlo_module.SerializeToString(), inputs)
    for got, wanted in zip(outputs, compiled.model.evaluate(*inputs), strict=True):
        assert_close(got, wanted)
    with pytest.raises(tw.UnsupportedError, match="state"):
        export.hlo_snapshot(compiled, proto, inputs[:1], outputs[:1])
