"""The identities that the page's figures keep."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from browsing import (
    choose,
    click_timeline,
    column,
    drawn,
    every_view,
    expect,
    go,
    numbers_in,
    profile_of,
    totals,
    window_of,
)
from command_line import profiles_of
from profiled import on_several_chips, scattered_words, streamed
from support import with_entry
from tiny_decoders import tiny_model

import tilewright as tw
from tilewright.cli.profiler import entry_profiles
from tilewright.program.regions import map_leaves
from tilewright.program.timeline import call_spans, laps
from tilewright.reports.staging import phase_staging_report
from tilewright.target import load_target
from tilewright.viewer import program_profile, report_profiles


def assert_overlap(page, summary, compute, exchange):
    """The page's compute and exchange differ from the summary's by the overlap that it states."""
    notes = page.locator("#overlap").all_inner_texts()
    overlap = numbers_in(notes[0])[0] if notes else 0
    assert (compute + overlap, exchange - overlap) == (summary["compute_cycles"], summary["exchange_cycles"])


def assert_totals(page, summary):
    """Every view that adds up the run comes to the summary's figures."""
    cycles = summary["cycles"]
    go(page, "Summary")
    expect(page.locator(".figures b").first).to_have_text(f"{cycles:,}")
    assert totals(page, "dearest") == [cycles]

    go(page, "Timeline")
    page.get_by_role("button", name="Whole run").click()
    assert window_of(page)[:2] == [0, cycles]

    go(page, "Barriers")
    *parts, whole = totals(page, "barrier-table")
    assert (sum(parts), whole, parts[2]) == (cycles, cycles, summary["sync_cycles"])
    compute = column(page, "barrier-table", "Compute")
    repeats = "Runs" in page.inner_text("#barrier-table thead")
    runs = column(page, "barrier-table", "Runs") if repeats else np.ones(len(compute))
    assert np.dot(runs, compute) == pytest.approx(parts[0], abs=0.05 * sum(runs))  # a mean has one decimal

    go(page, "Summary")
    assert_overlap(page, summary, *parts[:2])

    go(page, "Chip")
    assert totals(page, "tile-time") == [cycles]
    go(page, "Memory")
    assert totals(page, "tensor-table") == [summary["peak_tile_bytes"]]

    go(page, "Operations")
    for grouping in ("Kernel", "Source line", "Operation"):
        page.get_by_role("button", name=grouping, exact=True).click()
        assert totals(page, "operation-table") == [*parts, cycles]

    estimate = summary["estimated_cycles"]
    go(page, "Plan")
    assert totals(page, "plan-operations") == [estimate]
    go(page, "Costs")
    estimated, _, simulated, difference = totals(page, "cost-table")
    assert (estimated, simulated, difference) == (estimate, cycles, cycles - estimate)
    differences = np.subtract(*(column(page, "cost-table", x) for x in ("Simulated", "Estimate")))
    assert column(page, "cost-table", "Difference") == differences.tolist()


@pytest.mark.parametrize("name", ["small", "split_siglip"])
def test_every_views_totals_are_the_summarys(opened, name, request):
    profile = request.getfixturevalue(name)
    assert_totals(opened(profile), profile.parts["summary"])


def test_totals_with_nested_loops_and_state(opened, nested_program):
    page = opened(profile_of(nested_program, kinds=["costs"]))
    assert_totals(page, nested_program.report("summary"))
    go(page, "Memory")
    expect(page.locator(".legend")).to_contain_text("State")
    state = page.locator("#tensor-table tr", has=page.get_by_role("cell", name="state", exact=True))
    sizes = [numbers_in(row)[-1] for row in state.all_inner_texts()]
    assert sum(sizes) == nested_program.report("memory")["state"] > 0


def test_totals_of_each_entry_point_of_a_generator(opened):
    program = tw.compile_generator(tiny_model("llama"), 16, 1, "f16", tiles=4, effort=0, chunk=4).program
    entries = [program.entry(name) for name in program.entries]
    page = opened(*(profile_of(entry, kinds=["costs"]) for entry in entries))
    assert len(entries) > 1
    for name, entry in zip(program.entries, entries, strict=True):
        choose(page, "Entry point", name)
        assert_totals(page, entry.report("summary"))


def test_totals_with_weights_that_are_read_from_the_host(opened):
    summary = streamed().report("summary")
    page = opened(profile_of(streamed()))
    assert_totals(page, summary)
    assert "System" in list(every_view(page))
    go(page, "System")
    (work,), (reading,) = (column(page, "chip-table", x) for x in ("Own work", "Reading weights"))
    assert (work + reading, reading) == (summary["cycles"], summary["stream_cycles"])


def test_totals_of_several_chips_and_of_each_one(opened):
    program = on_several_chips()
    summary, profiles = program.report("summary"), entry_profiles(program, "model", ["costs"])
    page, cycles = opened(*profiles), summary["cycles"]
    assert list(every_view(page)) == ["System", "Operations", "Costs", "Compare"]
    go(page, "Operations")
    keys = ("sync_cycles", "link_cycles", "cycles")
    compute, exchange, *others = totals(page, "operation-table")
    assert others == [summary[key] for key in keys]
    go(page, "Costs")
    assert totals(page, "cost-table")[::2] == [summary["estimated_cycles"], cycles]

    go(page, "System")
    expect(page.locator(".figures b").first).to_have_text(f"{cycles:,}")
    assert_overlap(page, summary, compute, exchange)
    times = [column(page, "chip-table", x) for x in ("Own work", "Waiting", "Links", "Finished early")]
    assert np.sum(times, axis=0).tolist() == [cycles] * 4
    for found, key in zip(times, ("busy_cycles", "waiting_cycles", "link_cycles"), strict=False):
        assert found == [chip[key] for chip in summary["per_chip"]]
    assert column(page, "chip-table", "Stage") == [0, 0, 1, 1]
    assert sum(profiles[0].parts["system"]["host"]) == summary["host_cycles"]

    page.locator("#chip-table tbody tr").nth(2).click()
    drawn(page)
    expect(page.get_by_label("Chip", exact=True)).to_have_value("Chip 2")
    expect(page.locator(".banner")).to_contain_text("This is chip 2 by itself")
    own = profiles[3].parts["summary"]
    barriers = len(program._tables.entry.orders[2]) * program._tables.target.barrier
    assert own["cycles"] == summary["per_chip"][2]["busy_cycles"] + barriers
    assert_totals(page, own)
    assert "Timeline" in list(every_view(page))


def test_chips_that_are_alike_are_stored_once_and_a_link_phase_can_be_linked_to(opened, tmp_path):
    program = on_several_chips()
    page = opened(*entry_profiles(program, "model", []))
    stored = {str(profile["parts"]) for profile in profiles_of(tmp_path / "page.html")[1:]}
    assert len(stored) == 2  # one for each stage

    page.locator("#link-table tbody tr").nth(1).click()
    chosen = page.inner_text("#link-table .selected")
    page.reload()
    expect(page.locator("#link-table .selected")).to_have_text(chosen, use_inner_text=True)


def test_each_call_on_a_tile_is_drawn_and_read_by_itself(opened, small_program):
    def with_each_call_thrice(step):
        batches = [replace(x, calls=x.calls.repeat(3), strides=x.strides.repeat(3, 0)) for x in step.batches]
        return replace(step, batches=tuple(batches))

    program = small_program._executable
    program = with_entry(program, body=map_leaves(program.entry.body, with_each_call_thrice))
    steps = [step for _, step in program.supersteps()]
    lap, spans = next(
        (x, y) for x in laps(program) for y in call_spans(program, steps[x.number], x.calls_begin)
    )
    tile = int(spans.tile[-1])
    own = spans.where(spans.tile == tile)
    assert len(own.start) >= 3
    profile = program_profile("thrice", program, small_program._provenance, {})
    page = opened(profile, at=f"timeline?cycles={own.start[0]}-{own.end[-1]}")
    for start, end in zip(own.start.tolist(), own.end.tolist(), strict=True):
        click_timeline(page, (start + end) / 2, tile)
        reading = page.locator("#timeline-reading")
        expect(reading).to_contain_text(f"{spans.kernel}, {end - start:,} cycles")
        expect(reading).to_contain_text(f"Tile {tile}, superstep {lap.number}")
        expect(reading).to_contain_text(f"from cycle {start:,}")


def test_one_iteration_of_a_split_loop_is_the_mean_of_all_its_pieces(opened, siglip, split_siglip):
    page = opened(siglip, split_siglip, at="compare?scope=One+iteration")
    records = [[step["record"] for step in x.parts["barriers"]["steps"]] for x in (siglip, split_siglip)]
    means = [round(sum(x.total.cycles for x in side if x.outer_loop) / 3) for side in records]
    assert means[0] != means[1]
    assert numbers_in(page.locator("#headlines tbody tr").first.inner_text())[:2] == means
    assert totals(page, "differences")[:2] == means
    expect(page.locator("h3").last).to_contain_text("the mean of 3 iterations, which are split over 3 loops")
    expect(page.locator("#headlines")).not_to_contain_text("Estimated")
    expect(page.locator("#whole-figures")).to_contain_text("Estimated cycles")


def test_loops_of_equal_count_have_frames_of_their_own(opened, split_siglip):
    page = opened(split_siglip, at="plan")
    assert page.locator(".caption").all_text_contents() == ["repeat 1"] * 3
    boxes = "(all) => all.map((x) => x.getBoundingClientRect().toJSON())"
    frames = page.locator(".group").evaluate_all(boxes)
    assert all(upper["bottom"] < lower["top"] for upper, lower in pairwise(frames))
    steps = page.locator(".step rect").evaluate_all(boxes)
    framed = [sum(frame["top"] < x["top"] < frame["bottom"] for x in steps) for frame in frames]
    nodes = split_siglip.parts["plan"].nodes
    assert framed == [sum(x.is_step and x.group == group for x in nodes) for group in range(3)]


def test_the_chip_says_that_it_adds_up_a_supersteps_runs(opened, small, small_program):
    record = max(small_program.report("barriers"), key=lambda x: (x["iterations"], x["workCycles"]))
    page = opened(small, at=f"chip?metric=Compute&superstep={record['superstep']}&all.tile-table=1")
    title = f"The chip, over all 3 runs of superstep {record['superstep']}"
    expect(page.locator("h2").first).to_have_text(title)
    assert sum(column(page, "tile-table", "Compute")) == 3 * record["workCycles"]


def test_fp8_says_whose_each_scale_is_and_why_a_product_is_in_f16(opened, split_siglip):
    summary = split_siglip.parts["summary"] | {"fp8_share": 0.997}
    page = opened(split_siglip._replace(parts={**split_siglip.parts, "summary": summary}), at="fp8")
    expect(page.locator(".figures b").first).to_have_text("99.7%")
    cells = page.locator("#fp8-table tr", has_text="layers.*.qkv").first.locator("td")
    expect(cells).to_contain_text(["activations, an uncalibrated default", "weights, from their values"])
    expect(page.locator("#fp8-table tr", has_text="F16 because --keep-f16")).to_contain_text("layers.*.up")


def test_barriers_gives_each_kernel_with_its_own_operation(opened, siglip):
    page = opened(siglip, at="barriers")
    cells = page.locator("#barrier-table tbody td:nth-child(2)").all_inner_texts()
    for cell, step in zip(cells, siglip.parts["barriers"]["steps"], strict=True):
        for calls in step["record"].late_tile_kernels[:1]:
            assert cell.split() == [calls.operation, calls.kernel]


def test_a_built_in_models_products_cite_lines_of_their_own(siglip):
    sources = {row["name"]: row["source"] for row in siglip.parts["fp8"]}
    assert len({sources[f"layers.*.{name}"] for name in ("qkv", "out", "up", "down")}) == 4


def test_opportunities_save_no_more_at_worst_than_at_best(opened, siglip):
    page = opened(siglip, at="opportunities")
    best, worst = (column(page, "missing-kernels", title) for title in ("Saves at best", "At worst"))
    assert best
    assert np.less_equal(worst, best).all()


def test_staging_has_an_overall_verdict(opened):
    records = phase_staging_report(scattered_words(), "words", load_target())
    saved = records[0]["total_cycles"] - min(record["total_cycles"] for record in records)
    page = opened(*report_profiles("phase", "staging", records))
    expect(page.locator("#staging-verdict")).to_contain_text(
        f"pay in 1 of 1 exchanges, and save {saved:,} cycles"
    )


@pytest.mark.parametrize("nested_program", ["assembly"], indirect=True)
def test_an_assembly_kernels_lines_add_up_to_its_call(opened, nested_program):
    page = opened(profile_of(nested_program, kinds=[]), at="assembly")
    prices, emulated = (column(page, "assembly-calls", title) for title in ("Simulated", "Emulated"))
    assert emulated == pytest.approx(prices, rel=0.03, abs=12)
    row = page.locator("#assembly-calls tbody tr", has_text="asm_matmul").first
    row.click()
    cycles, ran = numbers_in(row.inner_text())[-1], column(page, "listing", "Cycles")
    expect(page.locator("#listing")).to_contain_text("amp")
    page.get_by_role("button", name="Whole source").click()
    whole = column(page, "listing", "Cycles")
    assert sum(ran) == sum(whole) == cycles
    assert len(whole) > len(ran)
    go(page, "Summary")
    expect(page.locator("main")).not_to_contain_text("Products 0%")
