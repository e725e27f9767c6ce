"""The page in a real browser."""

import json
from itertools import combinations

import pytest
from browsing import choose, every_view, expect, file_profile, go, pixels, profile_of, window_of
from profiled import COSTS, MARKUP, OPPORTUNITIES, marked_up_network, measured_barriers
from support import shared

import tilewright as tw


@pytest.fixture(scope="module")
def marked_up():
    return tw.compile(marked_up_network(), precision="fp8", tiles=12)


def test_the_timeline_zooms_and_pans(opened, small, small_program):
    page = opened(small)
    go(page, "Timeline")
    page.get_by_role("button", name="Whole run").click()
    assert window_of(page) == [0, small_program.cycles, 0, 11]
    whole = pixels(page, "#timeline")

    page.hover("#timeline")
    page.mouse.wheel(0, -300)
    expect(page.locator("#timeline-window")).not_to_contain_text("Cycles 0 ")
    low, high, *_ = window_of(page)
    assert 0 < low < small_program.cycles / 2 < high < small_program.cycles
    assert pixels(page, "#timeline") != whole

    page.mouse.down()
    page.mouse.move(500, 400)
    page.mouse.up()
    assert window_of(page)[0] > low
    assert window_of(page)[1] - window_of(page)[0] == pytest.approx(high - low, abs=1)
    expect(page.locator(".selection button")).to_have_count(0)

    page.keyboard.down("Shift")
    page.mouse.wheel(0, -300)
    expect(page.locator("#timeline-window")).not_to_contain_text("tiles 0 to 11")


def test_a_click_on_the_timeline_selects_the_superstep_at_that_time(opened, small, small_program):
    page = opened(small)
    go(page, "Timeline")
    low, high, *_ = window_of(page)
    exchanges = [x for x in small_program.report("barriers") if x["exchange"] and x["iterations"] > 1]
    record = max(exchanges, key=lambda x: x["exposedPreparationCycles"])
    cycle, box = record["exchange"]["lastEntry"], page.locator("#timeline").bounding_box()
    page.mouse.click(box["x"] + 46 + (box["width"] - 46) * (cycle - low) / (high - low), box["y"] + 110)
    expect(page.locator(".selection button")).to_have_text([f"Superstep {record['superstep']}", "Tile 0"])
    for view, table in (("Barriers", "#barrier-table"), ("Staging", "#staging-table")):
        go(page, view)
        expect(page.locator(f"{table} .selected td").first).to_have_text(str(record["superstep"]))
    page.keyboard.press("Escape")
    expect(page.locator(".selected")).to_have_count(0)


def test_an_operation_is_selected_in_every_view_and_its_name_stays_text(opened, marked_up):
    page = opened(profile_of(marked_up, MARKUP))
    assert page.title() == f"{MARKUP} · Tilewright"
    canvases, before = {"Timeline": "#timeline", "Memory": "#address-map"}, {}
    for view, canvas in canvases.items():
        go(page, view)
        before[view] = pixels(page, canvas)
    go(page, "Operations")
    page.get_by_role("cell", name=MARKUP, exact=True).click()
    for view in every_view(page):
        expect(page.locator(".selection button")).to_have_text([MARKUP])
        assert page.locator("b", has_text='"x"').count() == 0
        if view in canvases:
            assert pixels(page, canvases[view]) != before[view]
        elif view == "Chip":
            expect(page.locator("h2").first).to_have_text(f"The chip, over {MARKUP}")
        elif view not in ("Staging", "FP8", "System"):
            expect(page.locator("main .selected", has_text=MARKUP).first).to_be_visible()


def test_the_plan_runs_downwards_through_its_loop_without_overlaps(opened, small):
    page = opened(small)
    go(page, "Plan")
    expect(page.locator(".graph .caption")).to_have_text("repeat 3")
    boxes = page.locator(".node rect").evaluate_all(
        "(all) => all.map((x) => x.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) > 20
    for a, b in combinations(boxes, 2):
        assert (
            a["right"] < b["left"]
            or b["right"] < a["left"]
            or a["bottom"] < b["top"]
            or b["bottom"] < a["top"]
        )
    rises = "(all) => all.filter((x) => x.getPointAtLength(0).y >= x.getPointAtLength(1e9).y).length"
    assert page.locator(".edge").evaluate_all(rises) == 0


def test_two_programs_are_compared(opened, marked_up):
    narrow = tw.compile(marked_up_network(), precision="fp8", tiles=2)
    page = opened(profile_of(marked_up, "wide"), profile_of(narrow, "narrow"))
    go(page, "Compare")
    cells = page.locator("#headlines tbody tr").first.locator("td")
    expect(cells).to_contain_text(["Cycles", f"{marked_up.cycles:,}", f"{narrow.cycles:,}"])
    changes = page.locator("#differences tbody td:last-child").all_inner_texts()
    assert (
        sum(int(x.replace("\N{MINUS SIGN}", "-").replace(",", "")) for x in changes)
        == narrow.cycles - marked_up.cycles
    )
    page.get_by_label("File A").select_option("narrow")
    expect(cells.last).to_have_text("0%")


def test_report_files_stand_beside_a_program(opened, small, tmp_path):
    reports = {"measured.json": measured_barriers(), "costs.json": COSTS, "staging.json": []}
    for name, report in reports.items():
        (tmp_path / name).write_text(json.dumps(report))
    (tmp_path / "plan.dot").write_text(OPPORTUNITIES)
    page = opened(small, *(file_profile(tmp_path / x) for x in (*reports, "plan.dot")))
    go(page, "Compare")
    expect(page.locator("main")).to_contain_text("2,050 measured cycles")
    go(page, "Summary")
    shown = {
        "measured.json": "held up 1,471 tiles for 300 cycles",
        "costs.json": "Plan two",
        "staging.json": "There are no exchanges",
        "plan.dot": f"Pack {MARKUP}",
    }
    for name, words in shown.items():
        choose(page, "File", name)
        expect(page.locator("main")).to_contain_text(words)


def test_every_view_of_ipu_stacks_own_files(opened):
    names = ["barriers.json", "costs.json", "staging.json", "opportunities.dot"]
    page = opened(*(file_profile(shared(f"data/samples/{name}")) for name in names))
    texts = {}
    for name in names:
        choose(page, "File", name)
        texts |= {view: page.inner_text("main") for view in every_view(page)}
    assert "494,610" in texts["Summary"]
    assert "16,801" in texts["Opportunities"]
    assert "104,922" in texts["Staging"]


@pytest.mark.parametrize("tiles", [1, 3])
def test_every_view_of_a_program_with_little_or_nothing_to_do(opened, tiles):
    g = tw.Graph()
    x = g.input("x", (4,))
    g.output(x if tiles > 1 else g.map("relu", x), "y")
    page = opened(profile_of(tw.compile(g, tiles=tiles)))
    page.set_viewport_size({"width": 420, "height": 700})
    for view in every_view(page):
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view


def test_every_view_shows_nested_loops_and_state(opened, nested_program):
    page = opened(profile_of(nested_program))
    assert "Plan" in list(every_view(page))
    go(page, "Plan")
    assert page.locator("#plan-graph .caption").all_text_contents() == ["repeat 4", "repeat 3"]
    go(page, "Memory")
    expect(page.get_by_role("cell", name="state", exact=True).first).to_be_visible()
