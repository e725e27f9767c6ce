import json

import pytest
from profiled import COSTS, OPPORTUNITIES, measured_barriers
from support import shared

import tilewright as tw
from tilewright.reports.report_files import read_report

TEXTS = {
    "barriers": json.dumps(measured_barriers(), indent=1),
    "costs": json.dumps(COSTS, indent=1),
    "opportunities": OPPORTUNITIES,
}


@pytest.mark.parametrize("name", ["barriers.json", "costs.json", "staging.json", "opportunities.dot"])
def test_each_of_ipu_stacks_files_is_known_by_its_content(name, tmp_path):
    (tmp_path / "report.txt").write_bytes(shared(f"data/samples/{name}").read_bytes())
    assert read_report(tmp_path / "report.txt").kind == name.split(".")[0]


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(kind, encoding, tmp_path):
    (tmp_path / "clean.txt").write_text(TEXTS[kind])
    (tmp_path / "saved.txt").write_text(f"\n{TEXTS[kind]}\n\n", encoding, newline="\r\n")
    assert read_report(tmp_path / "saved.txt") == read_report(tmp_path / "clean.txt")
    assert read_report(tmp_path / "saved.txt").kind == kind


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"[{]", "not valid JSON.*line 1"),
        (b'{"name": "caf\xe9"}', "Save it as UTF-8"),
        (b'{"cycles": 1}', "is not a report"),
        (b"[1]", "is not a report"),
        (TEXTS["barriers"].replace("lastExit", "LastExit").encode(), "missing required field `lastExit`"),
        (TEXTS["barriers"].replace(": 64", ": 20000").encode(), "lastArrivingTile"),
        (b'{"mid": {"plan": {"a": [1]}}}', "report of costs.*length 2"),
        (b'[{"mode": "both"}]', "report of staging.*`phase`"),
        (b"digraph { a -> \n ; }", "line 1 is wrong from"),
        (b"digraph { a", "ends too soon"),
        (b"kernel,cycles", "digraph"),
        (b"graph { a -- b }", "digraph"),
        (b"digraph " + b"{" * 99, "nested"),
        (b'{"dot": "", "diagram": {"edges": [[0, 1]]}}', "leads to no node"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, cause, tmp_path):
    (tmp_path / "report.txt").write_bytes(content)
    with pytest.raises(tw.InputError, match=cause):
        read_report(tmp_path / "report.txt")
