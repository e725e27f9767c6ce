from collections import defaultdict

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from profiled import MARKUP, marked_up_network, on_several_chips, streamed

import tilewright as tw
from tilewright.reports import perfetto


def slices_of(program, path):
    """By track name, each as (name, start, end, annotations), read with Perfetto's own schema."""
    if len(program.report("summary").get("per_chip", ())) > 1:
        perfetto.export_system_perfetto(program._timeline, 2, "model", path)
    else:
        perfetto.export_perfetto(program._executable, "model", path)
    trace = Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    tracks, names, opened, slices = {}, {}, {}, defaultdict(list)
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        names |= {entry.iid: entry.name for entry in packet.interned_data.event_names}
        event = packet.track_event
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor.name
        elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert event.track_uuid not in opened
            opened[event.track_uuid] = packet
        elif event.type == TrackEvent.TYPE_SLICE_END:
            begin = opened.pop(event.track_uuid)
            notes = {x.name: x.string_value or x.int_value for x in begin.track_event.debug_annotations}
            piece = names[begin.track_event.name_iid], begin.timestamp, packet.timestamp, notes
            slices[tracks[event.track_uuid]].append(piece)
    assert not opened
    return slices


@pytest.mark.parametrize("budget", [perfetto.SLICES, 1])
def test_slices_follow_one_another_and_add_up_to_the_run(small_program, budget, tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "SLICES", budget)
    slices = slices_of(small_program, tmp_path / "trace")
    assert len(slices) == 13
    for pieces in slices.values():
        assert [start for _, start, _, _ in pieces] == [0] + [end for _, _, end, _ in pieces[:-1]]
    cycles = {track: sum(notes["cycles"] for *_, notes in pieces) for track, pieces in slices.items()}
    assert cycles.pop("model: the chip (simulated)") == max(cycles.values()) == small_program.cycles
    assert max(pieces[-1][2] for pieces in slices.values()) == int(small_program.cycles / 1.5)
    assert any(name.startswith("iterations 2 to 3") for name, *_ in slices["Tile 0"]) == (budget == 1)


def test_an_operations_name_stays_text(tmp_path):
    slices = slices_of(tw.compile(marked_up_network(), precision="f16", tiles=12), tmp_path / "trace")
    assert any(name == MARKUP for name, *_ in slices["model: the chip (simulated)"])
    assert any(notes.get("operation") == MARKUP for pieces in slices.values() for *_, notes in pieces)


@pytest.mark.parametrize("drawn", [1, 2, 9])
def test_each_of_nested_loops_is_cut_short_by_itself(nested_program, drawn, tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "_iterations_drawn", lambda _: drawn)
    slices = slices_of(nested_program, tmp_path / "trace")
    cycles = {track: sum(notes["cycles"] for *_, notes in pieces) for track, pieces in slices.items()}
    assert cycles.pop("model: the chip (simulated)") == max(cycles.values()) == nested_program.cycles
    skipped = [name.partition(",")[0] for name, *_ in slices["Tile 0"] if name.startswith("iterations")]
    wanted = [*[f"iterations {drawn + 1} to 3"] * drawn, f"iterations {drawn + 1} to 4"]
    assert skipped == (wanted if drawn < 3 else [])


def cycles_named(pieces, start):
    return sum(notes["cycles"] for name, *_, notes in pieces if name.startswith(start))


def test_several_chips_and_the_host_have_a_track_each(tmp_path):
    slices, summary = slices_of(on_several_chips(), tmp_path / "trace"), on_several_chips().report("summary")
    inputs, outputs = slices["model: the host (extrapolated)"]
    assert inputs[3]["cycles"] + outputs[3]["cycles"] == summary["host_cycles"]
    tracks = [slices[f"Chip {chip}, stage {chip // 2} (simulated)"] for chip in range(4)]
    for pieces, chip in zip(tracks, summary["per_chip"], strict=True):
        assert [start for _, start, _, _ in pieces] == [inputs[2]] + [end for _, _, end, _ in pieces[:-1]]
        assert cycles_named(pieces, "link phase") == chip["link_cycles"]
        assert cycles_named(pieces, "waiting for other chips") == chip["waiting_cycles"]
    assert max(cycles_named(pieces, "") for pieces in tracks) == summary["cycles"]
    assert max(pieces[-1][2] for pieces in tracks) == outputs[1]
    assert cycles_named(slices["Tile 0"], "link phase") == summary["per_chip"][2]["link_cycles"]


def test_reads_from_the_host_are_slices(tmp_path):
    slices, summary = slices_of(streamed(), tmp_path / "trace"), streamed().report("summary")
    assert cycles_named(slices["model: the chip (simulated)"], "") == summary["cycles"]
    for pieces in slices.values():
        assert cycles_named(pieces, "read from the host") == summary["stream_cycles"] > 0
