import json

import pytest
from profiled import COSTS, MARKUP, OPPORTUNITIES, marked_up_network, measured_barriers
from support import shared

import tilewright as tw
from tilewright.reports.dot_reader import read_dot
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
        (b"digraph { a -> \n ; }", "line 2 has ';'"),
        (b"digraph { a", "ends before"),
        (b"kernel,cycles", "digraph"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, cause, tmp_path):
    (tmp_path / "report.txt").write_bytes(content)
    with pytest.raises(tw.InputError, match=cause):
        read_report(tmp_path / "report.txt")


def test_dot_keeps_quoted_text_as_text():
    graph = read_dot(OPPORTUNITIES)
    assert graph.nodes["s0"]["label"].splitlines()[0] == f"Pack {MARKUP}"
    assert (graph.edges, graph.nodes["v1"]["penwidth"]) == ([("v0", "s0"), ("s0", "v1")], "3")


@pytest.mark.parametrize("name", [MARKUP, "a\\n &amp; \\"])
def test_an_operations_name_survives_our_own_dot(name):
    report = tw.compile(marked_up_network(name), precision="fp8", tiles=4).report("opportunities")
    assert name in {node.get("operation") for node in read_dot(report["dot"]).nodes.values()}


def test_dot_may_have_comments_chains_defaults_and_subgraphs():
    graph = read_dot(r"""// saved by hand
    strict DiGraph { node [shape=box]; /* } */
      subgraph cluster_0 { label="repeat 3"; node [shape=ellipse]; b [label="a\\n &amp; b"] }
      a -> b -> "c d" [color=red]
    }""")
    assert graph.edges == [("a", "b"), ("b", "c d")]
    assert graph.nodes["b"] == {"label": r"a\n & b", "shape": "ellipse", "group": "repeat 3"}
    assert graph.nodes["c d"] == {"label": "c d", "shape": "box"}
