"""The page keeps the user's place: in its address, in the history and in the keyboard's focus."""

import json
import re

from browsing import (
    choose,
    click_timeline,
    column,
    drawn,
    expect,
    file_profile,
    go,
    numbers_in,
    pixels,
    profile_of,
    selection,
    totals,
    window_of,
)
from profiled import COSTS, on_several_chips

import tilewright as tw
from tilewright.cli.profiler import entry_profiles


def saved(page, setting):
    """Wait until a gesture has reached the address."""
    expect(page).to_have_url(re.compile(setting))


def reload(page):
    page.reload()
    drawn(page)


def runs_of_a_loops_superstep(profile):
    laps = profile.parts["timeline"]["laps"]
    longest = max(
        (step for step in profile.parts["barriers"]["steps"] if step["record"].iterations == 3),
        key=lambda step: step["total"].compute,
    )
    return [lap for lap in laps if lap["superstep"] == longest["record"].superstep]


def test_a_reload_keeps_the_file_the_selection_the_zoom_and_the_metric(opened, small, siglip):
    page = opened(small, siglip)
    choose(page, "File", "siglip")
    go(page, "Chip")
    page.get_by_role("button", name="Sent").click()
    go(page, "Timeline")
    click_timeline(page, sum(window_of(page)[:2]) / 2, 3)
    page.keyboard.press("+")
    saved(page, "cycles={:.0f}-{:.0f}".format(*window_of(page)))
    before = selection(page), window_of(page), page.inner_text("#timeline-reading")
    assert len(before[0]) == 2

    reload(page)
    expect(page.get_by_label("File")).to_have_value("siglip")
    assert (selection(page), window_of(page), page.inner_text("#timeline-reading")) == before
    go(page, "Chip")
    expect(page.get_by_role("button", name="Sent")).to_have_attribute("aria-pressed", "true")


def test_back_undoes_one_step_at_a_time(opened, small, siglip):
    page = opened(small, siglip)
    go(page, "Barriers")
    page.locator("#barrier-table tbody tr").nth(2).click()
    go(page, "Timeline")
    window = window_of(page)
    page.get_by_role("button", name="Zoom in").click()
    choose(page, "File", "siglip")
    assert selection(page) == []  # a superstep's number means nothing in another file

    page.go_back()
    expect(page.get_by_label("File")).to_have_value("small")
    assert (selection(page), window_of(page) != window) == (["Superstep 2"], True)
    page.go_back()
    expect(page.locator("#timeline-window")).to_contain_text(f"{window[0]:,.0f} to {window[1]:,.0f}")
    page.go_back()
    expect(page.locator("nav [aria-current]")).to_have_text("Barriers")
    page.go_back()
    expect(page.locator(".selection button")).to_have_count(0)


def test_no_tab_and_no_link_silently_shows_another_file(opened, small, tmp_path):
    (tmp_path / "costs.json").write_text(json.dumps(COSTS))
    page = opened(small, file_profile(tmp_path / "costs.json"), at="timeline?file=costs.json")
    assert page.locator("nav a").all_inner_texts() == ["Costs", "Compare"]
    expect(page.get_by_label("File")).to_have_value("costs.json")
    assert totals(page, "cost-table") == [900, 700, -200]

    page.evaluate("location.hash = 'timeline?file=gone&superstep=999&tile=99&cycles=9-1&metric=%'")
    expect(page.locator("h2").first).to_contain_text("that the page does not have")
    assert selection(page) == []


def test_the_focus_stays_on_the_row_that_was_selected(opened, small):
    page = opened(small)
    for view, table in (
        ("Barriers", "barrier-table"),
        ("Barriers", "losses"),
        ("Operations", "operation-table"),
    ):
        go(page, view)
        row = page.locator(f"#{table} tbody tr").nth(1)
        row.press("Enter")
        expect(row).to_be_focused()
        expect(row).to_have_class("selected")
        page.keyboard.press("Enter")
        expect(row).to_be_focused()
        assert selection(page) == []


def test_the_timelines_keys_work_after_a_row_is_selected(opened, small):
    page = opened(small, at=f"timeline?superstep={runs_of_a_loops_superstep(small)[0]['superstep']}")
    page.locator("#all-calls tbody tr").first.click()
    low, high, *_ = window_of(page)
    page.keyboard.press("+")
    assert low < window_of(page)[0] < window_of(page)[1] < high


def test_selection_goes_to_the_iteration_that_was_clicked(opened, small):
    page, third = opened(small, at="timeline"), runs_of_a_loops_superstep(small)[2]
    page.get_by_role("button", name="Whole run").click()
    click_timeline(page, (third["began"] + third["entry"]) / 2, third["lateTile"])
    expect(page.locator("#timeline-reading")).to_contain_text("run 3 of 3")
    page.get_by_role("button", name="Selection").click()
    low, high, *_ = window_of(page)
    assert low <= third["origin"] < third["exit"] <= high < low + 2 * (third["exit"] - third["origin"])


def test_a_tile_is_not_kept_for_another_superstep(opened, small):
    page = opened(small, at="barriers?superstep=1&tile=5")
    assert selection(page) == ["Superstep 1", "Tile 5"]
    page.locator("#barrier-table tbody tr").nth(2).click()
    assert selection(page) == ["Superstep 2"]


def test_clicking_a_tensor_stays_at_the_fullest_moment(opened, small):
    page = opened(small, at="memory")
    titles = page.locator("h2").all_inner_texts()
    for row in (page.locator("#tensor-table tbody tr").nth(i) for i in range(3)):
        row.click()
        expect(row).to_have_class("selected")
        assert set(titles) <= set(page.locator("h2").all_inner_texts())
        assert totals(page, "tensor-table") == [small.parts["summary"]["peak_tile_bytes"]]


def test_clicking_a_kernel_selects_the_kernel(opened, siglip):
    page = opened(siglip, at="operations?grouping=Kernel")
    row = page.locator("#operation-table tbody tr", has_text="sum_partials").first
    kernel = row.locator("td").first.inner_text()
    row.locator("td").first.click()
    assert selection(page) == [f"Kernel {kernel}"]
    expect(page.locator("#operation-table .selected")).to_have_count(1)
    assert totals(page, "operation-steps") == numbers_in(row.inner_text())[-2:-1]

    go(page, "Opportunities")
    kernel = page.locator("#assumptions td").first.inner_text()
    page.locator("#missing-kernels").get_by_role("cell", name=kernel, exact=True).click()
    assert selection(page) == [f"Missing kernel {kernel}"]
    steps = column(page, "assumptions", "Steps")[0]
    expect(page.locator(".node.selected")).to_have_count(steps)
    expect(page.locator(".node.selected.assumed")).to_have_count(steps)


def test_a_table_can_be_searched_and_a_short_list_opened(opened, siglip):
    page = opened(siglip, at="operations")
    page.get_by_role("searchbox").press_sequentially("POOL.")
    names = page.locator("#operation-table tbody td:first-child")
    found = names.all_inner_texts()
    assert found
    assert all(name.startswith("pool.") for name in found)
    saved(page, "POOL")
    reload(page)
    assert names.all_inner_texts() == found

    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="Kernel").click()
    more = page.get_by_role("button", name=re.compile(r"and \d+ more")).first
    (hidden,) = numbers_in(more.inner_text())
    more.press("Enter")
    assert page.locator("td", has_text="fewer").inner_text().count(",") == hidden + 2
    assert selection(page) == []


def test_keys_zoom_on_tiles_and_pick_a_tile_and_a_call(opened, small):
    page = opened(small, at="timeline")
    page.keyboard.press("]")
    assert window_of(page)[2:] == [2, 9]
    page.keyboard.press("[")
    assert window_of(page)[2:] == [0, 11]

    for _ in range(3):
        page.keyboard.press("Shift+ArrowDown")
    assert selection(page)[1] == "Tile 2"
    readings = []
    for key in ["Shift+ArrowRight"] * 8 + ["Shift+ArrowLeft"]:
        page.keyboard.press(key)
        readings.append(page.inner_text("#timeline-reading"))
    starts = [numbers_in(reading)[-1] for reading in readings]
    assert starts[:-1] == sorted(set(starts))
    assert readings[-1] == readings[-3]

    for view in ("Chip", "Memory"):
        go(page, view)
        tile = selection(page)[-1]
        page.keyboard.press("ArrowDown" if view == "Chip" else "ArrowRight")
        assert selection(page)[-1] != tile


def test_a_tile_is_reached_by_its_number_and_the_fullest_by_a_click(opened):
    program = tw.compile("gemm", dims={"m": 24, "k": 32, "n": 32}, effort=0)
    page = opened(profile_of(program, kinds=[]), at="timeline")
    before = pixels(page, "#timeline")
    page.get_by_label("Go to tile").fill("1288")
    page.keyboard.press("Enter")
    assert (selection(page), window_of(page)[2:]) == (["Tile 1288"], [1276, 1299])
    assert pixels(page, "#timeline") != before
    expect(page.locator("#timeline")).to_be_focused()

    go(page, "Memory")
    fullest, chart = program.report("memory")["tile"], page.locator("#memory-by-tile")
    chart.click(position={"x": int(58 + (chart.bounding_box()["width"] - 56) * fullest / 1472), "y": 80})
    assert selection(page) == [f"Tile {fullest}"]


def test_going_to_a_tile_picks_no_call_and_the_keys_stay_on_one(opened, small):
    lap = runs_of_a_loops_superstep(small)[0]
    page = opened(small, at="timeline")
    click_timeline(page, lap["entry"] + 100, 3)
    reading = page.locator("#timeline-reading")
    expect(reading).to_contain_text("Barrier")
    page.keyboard.press("Shift+ArrowDown")
    expect(reading).to_contain_text("Barrier, 266 cycles. Tile 4")
    page.get_by_label("Go to tile").fill(str(lap["lateTile"]))
    page.keyboard.press("Enter")
    expect(reading).to_be_empty()


def test_compare_opens_on_the_chip_that_is_shown(opened):
    page = opened(*entry_profiles(on_several_chips(), "model", []), at="summary?chip=2")
    go(page, "Compare")
    expect(page.get_by_label("File A")).to_have_value("model, chip 0")
    expect(page.get_by_label("File B")).to_have_value("model, chip 2")
    choose(page, "File A", "model, chip 3")
    page.locator("#strip-A").click()
    expect(page.get_by_label("Chip", exact=True)).to_have_value("Chip 3")
    expect(page.get_by_label("File B")).to_have_value("model, chip 2")


def test_a_loss_names_its_superstep(opened, small):
    page = opened(small, at="barriers")
    assert column(page, "losses", "Step") == [loss.superstep for loss in small.parts["barriers"]["losses"]]
