import shutil

import pytest
from browsing import profile_of
from profiled import small_siglip

from tilewright.viewer import write_page


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page of some profiles, and afterwards holds that it made no complaint and no request."""
    context = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    page, complaints = context.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.stack))
    page.on("request", lambda x: x.url.startswith(("file:", "data:")) or complaints.append(x.url))

    def open_page(*profiles, at=""):
        write_page(profiles, tmp_path / "page.html")
        page.goto(f"{(tmp_path / 'page.html').as_uri()}#{at}")
        page.locator(".card").first.wait_for()
        return page

    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture(scope="session")
def small(small_program):
    return profile_of(small_program, "small")


@pytest.fixture(scope="session")
def siglip():
    return profile_of(small_siglip(), "siglip")


@pytest.fixture(scope="session")
def split_siglip():
    """Its middle layer has a product in F16, so its loop is split in three."""
    return profile_of(small_siglip(keep_f16="layers.1.up"), "split")
