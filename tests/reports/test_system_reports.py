"""Reports on several chips, and on weights that are read from the host."""

import re
from fnmatch import fnmatch

import pytest
from command_line import profiles_of, tilewright
from profiled import on_several_chips, small_siglip, streamed

from tilewright.reports.barriers import Parts, along_critical_path, by_chip, split
from tilewright.reports.report_files import barrier_records


def parts_of(summary):
    return Parts(*(summary[f"{part}_cycles"] for part in ("compute", "exchange", "sync", "link")))


def test_the_barrier_records_of_all_chips_add_up_to_the_run():
    program = on_several_chips()
    summary, records = program.report("summary"), barrier_records(program.report("barriers"))
    assert along_critical_path(records) == parts_of(summary) != split(records)
    assert split(records).cycles == summary["cycles"]
    assert list(by_chip(records)) == [0, 1, 2, 3]
    for chip, own in by_chip(records).items():
        assert own == by_chip(barrier_records(program.report("barriers", chip=chip)))[chip]
        links = sum(x.iterations for x in own if x.exchange and x.exchange.peer == "chips")
        assert links == len(program._tables.entry.orders[chip])


def test_costs_and_memory_cover_all_chips():
    program = on_several_chips()
    summary, costs = program.report("summary"), program.report("costs")
    for key, plans in (("estimated_cycles", costs["mid"]), ("cycles", costs["simulated"]["mid"])):
        assert sum(cycles for cycles, _ in plans[summary["model"]].values()) == summary[key]
    (estimated,), (simulated,) = costs["mid"].values(), costs["simulated"]["mid"].values()
    assert simulated["receive"][0] == pytest.approx(
        estimated.get("receive", [0])[0], abs=100
    )  # under a barrier
    chips = program.report("memory")["per_chip"]
    assert sum(chip["weight_bytes"] for chip in chips) == summary["weight_bytes"]
    assert max(chip["peak_tile_bytes"] for chip in chips) == summary["peak_tile_bytes"]


def test_products_that_the_chips_plans_keep_in_f16_are_not_said_to_run_in_fp8(tmp_path):
    kept = [(0, "layers.0.qkv"), (0, "layers.0.up"), (1, "layers.1.up"), (1, "layers.2.up")]
    choices = "".join(f'[chip.{chip}.matmul."{name}"]\nprecision = "f16"\n' for chip, name in kept)
    (tmp_path / "plan.toml").write_text(f'[cut]\nranks = 1\nstarts = ["layers.1.norm2"]\n{choices}')
    program = small_siglip(plan=tmp_path / "plan.toml")

    groups = [calls for record in program.report("barriers") for calls in record["kernels"]]
    rows = {row["name"]: row for row in program._model_provenance.fp8}
    for name, row in rows.items():
        kernels = [calls["kernel"] for calls in groups if fnmatch(calls["operation"], name)]
        assert row["in_fp8"] == any(kernel.startswith("matmul_fp8") for kernel in kernels), name
        assert bool(row["kept"]) == any(kernel.startswith("matmul_f16") for kernel in kernels), name
    assert (rows["layers.*.up"]["in_fp8"], rows["layers.*.qkv"]["kept"]) == (False, "by the plan, in part")

    qkv, out, up = (16 * 32 * columns for columns in (96, 32, 64))  # multiplications in one layer
    pooling = 16 * 32 * 64 + 16 * 32 + 32 * 32 + 2 * 32 * 64
    in_all = 16 * 588 * 32 + 3 * (qkv + out + 2 * up) + pooling
    assert program.report("summary")["fp8_share"] == pytest.approx(1 - (qkv + 3 * up) / in_all)


def test_the_commands_print_all_chips_and_read_their_own_report(tmp_path):
    program, saved, report = on_several_chips(), tmp_path / "a.twp", tmp_path / "barriers.json"
    program.save(saved)
    printed = tilewright("report", "barriers", saved, "-o", report).stdout
    assert "Chip 3" in printed
    assert re.search(rf"All .* {program.cycles:,}\s", printed)
    assert tilewright("report", "barriers", report).stdout == printed
    assert f"{program.cycles:,} simulated cycles" in tilewright("report", "costs", saved).stdout
    assert "The fullest tile is on chip" in tilewright("report", "memory", saved).stdout
    tilewright("view", report, "-o", tmp_path / "page.html")
    assert [profile["chip"] for profile in profiles_of(tmp_path / "page.html")] == [0, 1, 2, 3]


def test_reads_from_the_host_are_supersteps_of_the_barrier_report():
    summary, records = streamed().report("summary"), barrier_records(streamed().report("barriers"))
    reads = [record for record in records if record.exchange and record.exchange.peer == "host"]
    assert split(reads).exchange == summary["stream_cycles"] > 0
    assert along_critical_path(records) == parts_of(summary)
