import json
import zipfile
from pathlib import Path

import msgspec
import pytest
from profiled import MARKUP, OPPORTUNITIES, marked_up_network

import tilewright as tw
from tilewright.diagram import Diagram, Group, Node
from tilewright.diagram.dot import from_dot, from_version1, to_dot


def test_dot_keeps_quoted_text_as_text():
    diagram = from_dot(OPPORTUNITIES)
    _, result, step = diagram.nodes
    assert (step.lines[0], step.cycles, step.missing_kernel) == (f"Pack {MARKUP}", (340, 1360), "a -> b")
    assert diagram.edges == ((0, 2), (2, 1))
    assert result.is_result


@pytest.mark.parametrize("name", [MARKUP, "a\\n &amp; \\"])
def test_our_own_dot_says_what_the_diagram_does(name):
    report = tw.compile(marked_up_network(name), precision="fp8", tiles=4).report("opportunities")
    diagram, read = msgspec.convert(report["diagram"], Diagram), from_dot(report["dot"])
    assert name in {node.operation for node in read.nodes}
    assert [(read.nodes[a], read.nodes[b]) for a, b in read.edges] == [
        (diagram.nodes[a], diagram.nodes[b]) for a, b in diagram.edges
    ]


def test_loops_within_loops_are_clusters_within_clusters():
    nodes = Node(("x",)), Node(("add", "5 / 5 cycles"), True, "add1", cycles=(5, 5), group=1)
    diagram = Diagram(nodes, ((0, 1), (1, 0)), (Group("repeat 50", 50), Group("repeat 8", 8, 0)))
    assert from_dot(to_dot(diagram)) == diagram


def test_dot_may_have_comments_chains_defaults_and_subgraphs():
    diagram = from_dot(r"""// saved by hand
    strict DiGraph { node [shape=box]; /* } */
      subgraph cluster_0 { graph [label="repeat 3"]; node [shape=ellipse]; b [label="a\\n &amp; b"] }
      a -> b -> "c d" [color=red]
    }""")
    nodes = Node((r"a\n & b",), is_step=True, group=0), Node(("a",)), Node(("c d",))
    assert diagram == Diagram(nodes, ((1, 0), (0, 2)), (Group("repeat 3", 3),))


def test_a_version_1_programs_plan_is_read_as_pydot_reads_it():
    with zipfile.ZipFile(Path(__file__).parent / "program/version1/network.twp") as archive:
        text = json.loads(archive.read("manifest.json"))["provenance"]["drawing"]
    assert from_version1(text) == from_dot(text)
    assert from_version1(text).groups == (Group("repeat 3", 3),)
