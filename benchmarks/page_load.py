"""How soon a page can be used: from opening it in Chromium to the frame after its script has run.

python benchmarks/page_load.py PAGE.html...
"""

import shutil
import statistics
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

ROUNDS = 7
DRAWN = (
    "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
)


def load_s(browser, path):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(path.resolve().as_uri())
        return page.evaluate(DRAWN) / 1000


def main():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in map(Path, sys.argv[1:]):
            times = [load_s(browser, path) for _ in range(ROUNDS)]
            spread = f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
            print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB, {spread}")


if __name__ == "__main__":
    main()
