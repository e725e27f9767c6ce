"""Opening the profiler's page in headless Chromium."""

import shutil
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def opened(path, view=""):
    """The page, and the time until its first view is drawn, in seconds of the clock and of CPU."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        session = browser.new_browser_cdp_session()

        def cpu_time():
            return sum(x["cpuTime"] for x in session.send("SystemInfo.getProcessInfo")["processInfo"])

        start, cpu_start = time.perf_counter(), cpu_time()
        page.goto(f"{path.as_uri()}#{view}")
        page.locator(".card").first.wait_for()
        yield page, (time.perf_counter() - start, cpu_time() - cpu_start)
