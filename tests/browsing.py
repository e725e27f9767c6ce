"""Making the profiler's page and reading it in a browser."""

import re

import pytest

from tilewright.cli.profiler import entry_profiles
from tilewright.reports.report_files import read_report
from tilewright.viewer import report_profiles


def expect(subject):
    return pytest.importorskip("playwright.sync_api").expect(subject)


def profile_of(program, name="model", kinds=("costs", "staging", "opportunities")):
    (profile,) = entry_profiles(program, name, kinds)
    return profile


def file_profile(path):
    (profile,) = report_profiles(path.name, *read_report(path))
    return profile


def drawn(page):
    """Wait until the profile that is to be shown has been unpacked."""
    page.locator("main:not([aria-busy]) .card").first.wait_for()


def go(page, view):
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.locator("nav [aria-current]")).to_have_text(view)


def choose(page, menu, option):
    page.get_by_label(menu, exact=True).select_option(option)
    drawn(page)


def every_view(page):
    for view in page.locator("nav a").all_inner_texts():
        go(page, view)
        assert not re.search(r"NaN|undefined|null|Infinity|\[object", page.inner_text("main")), view
        yield view


def numbers_in(text):
    found = re.findall(r"\N{MINUS SIGN}?\d[\d,]*(?:\.\d+)?", text)
    return [float(x.replace(",", "").replace("\N{MINUS SIGN}", "-")) for x in found]


def window_of(page):
    """The timeline's first and last cycle, and its first and last tile."""
    return numbers_in(page.inner_text("#timeline-window"))


def column(page, table, title):
    """The numbers in a column. An empty cell counts as 0."""
    place = page.locator(f"#{table} th").all_inner_texts().index(title) + 1
    cells = page.locator(f"#{table} tbody td:nth-child({place})").all_inner_texts()
    return [sum(numbers_in(cell)) for cell in cells]


def totals(page, table):
    return numbers_in(page.inner_text(f"#{table} tfoot"))


def selection(page):
    return page.locator(".selection button").all_inner_texts()


def pixels(page, canvas):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return page.locator(canvas).evaluate("(canvas) => canvas.toDataURL()")


def click_timeline(page, cycle, tile):
    low, high, first, last = window_of(page)
    box, (gutter, header) = page.locator("#timeline").bounding_box(), (46, 98)
    x = gutter + (box["width"] - gutter) * (cycle - low) / (high - low)
    y = header + (box["height"] - header) * (tile + 0.5 - first) / (last + 1 - first)
    page.locator("#timeline").click(position={"x": x, "y": y})
