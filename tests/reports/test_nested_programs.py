"""Reports on a program with state and a loop within a loop."""

import itertools

from tilewright.reports.barriers import split
from tilewright.reports.report_files import barrier_records


def test_barriers_and_costs_add_up_to_the_run(nested_program):
    records, summary = barrier_records(nested_program.report("barriers")), nested_program.report("summary")
    assert {record.iterations for record in records} == {1, 4, 12}
    assert (split(records).cycles, split(records).barrier) == (summary["cycles"], summary["sync_cycles"])
    (simulated,) = nested_program.report("costs")["simulated"]["mid"].values()
    assert sum(cycles for cycles, _ in simulated.values()) == summary["cycles"]


def test_memory_and_staging_know_the_state(nested_program):
    assert ("memory", "state") in {(x["name"], x["kind"]) for x in nested_program.report("memory")["tensors"]}
    assert nested_program.report("staging")


def test_accuracy_has_every_iteration_of_both_loops(nested_program):
    report = nested_program.report("accuracy")
    products = [row for row in report["values"] if row["operation"] == "matmul"]
    assert [tuple(row["iterations"]) for row in products] == list(itertools.product(range(4), range(3)))
    assert max(row["own_error"] for row in report["values"]) < 0.1
