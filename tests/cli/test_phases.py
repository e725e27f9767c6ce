import json

import numpy as np
import pytest
from command_line import figures, tilewright
from support import random_phase, shared

NAMES = ("src_tile", "src_addr", "words", "start", "transfer", "dst_tile", "dst_addr")


def save(path, **changes):
    """Two transfers that both start at once, unless changed."""
    arrays = dict(
        zip(
            NAMES,
            ([0, 0], [0x80000, 0x80100], [8, 8], [90, 90], [1, 0], [1, 2], [0x90000, 0x90000]),
            strict=True,
        )
    )
    np.savez(
        path, **{name: np.array(values) for name, values in (arrays | changes).items() if values is not None}
    )
    return path


def test_a_scheduled_file_has_rows_and_passes_the_check(tmp_path):
    np.savez_compressed(
        tmp_path / "in.npz", **{name: random_phase(3).arrays[name] for name in NAMES if name != "start"}
    )
    result = figures("schedule", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    out = np.load(tmp_path / "out.npz")
    assert result["bound"] < result["cycles"] == figures("check", tmp_path / "out.npz")["cycles"]
    assert result["row_bytes"] == 4 * out["row_length"].max()
    assert "rows decode" in tilewright("check", tmp_path / "out.npz").stdout


def test_the_check_names_the_broken_rule_and_finds_rows_that_differ(tmp_path):
    assert "R2" in tilewright("check", save(tmp_path / "in.npz"), status=1).stderr
    tilewright("schedule", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    out = dict(np.load(tmp_path / "out.npz"))
    np.savez(tmp_path / "out.npz", **out | {"start": out["start"] + 1})
    assert "rows do not perform" in tilewright("check", tmp_path / "out.npz", status=1).stderr


def test_an_empty_phase_takes_no_time(tmp_path):
    path = save(tmp_path / "in.npz", **{name: [] for name in NAMES})
    assert figures("schedule", path, "-o", path)["cycles"] == figures("check", path)["cycles"] == 0
    assert figures("report", "staging", path) == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"words": None}, "no array named words"),
        ({"words": [8]}, "words has 1"),
        ({"words": [8, 0]}, "words long"),
        ({"words": [8, 0.5]}, "words[1] is 0.5"),
        ({"words": ["8", "8"]}, "array of integers"),
        ({"src_addr": [0x80000, 2**32 + 0x80000]}, "src_addr[1]"),
        ({"dst_tile": [1, 1472]}, "none of the 1472 tiles, on tile 1472"),
        ({"dst_addr": [0x90000, 0x100]}, "outside tile memory"),
        ({"dst_addr": [0x90000, 0x90002]}, "0x90002"),
        ({"dst_tile": [1, 1]}, "written twice"),
        ({"transfer": [0, 2]}, "does not exist"),
        ({"transfer": [0, 0]}, "no receiver"),
    ],
)
def test_a_bad_phase_file_is_refused_with_the_cause(tmp_path, changes, cause):
    assert (
        cause
        in tilewright(
            "schedule", save(tmp_path / "in.npz", **changes), "-o", tmp_path / "out.npz", status=2
        ).stderr
    )
    assert not (tmp_path / "out.npz").exists()


def test_text_is_no_phase_file(tmp_path):
    (tmp_path / "in.npz").write_text("src_tile,words")
    assert "not a phase file" in tilewright("check", tmp_path / "in.npz", status=2).stderr


def test_a_saved_program_is_checked_and_reported_on(small_program, tmp_path):
    small_program.save(tmp_path / "model.twp")
    assert "R1 to R7" in tilewright("check", tmp_path / "model.twp").stdout
    assert (
        "keep: "
        in tilewright("report", "staging", tmp_path / "model.twp", "-o", tmp_path / "staging.json").stdout
    )
    assert json.loads((tmp_path / "staging.json").read_text()) == small_program.report("staging")


def test_the_staging_report_has_every_field_of_the_published_one(tmp_path):
    theirs = json.loads(shared("data/samples/staging.json").read_text())[0]
    ours = figures("report", "staging", save(tmp_path / "in.npz"))[0]
    assert {name: type(ours[name]) for name in theirs} == {
        name: type(value) for name, value in theirs.items()
    }
