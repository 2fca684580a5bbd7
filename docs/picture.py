"""Makes the README's picture from the fixtures: `python docs/picture.py`. It needs `chromium`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).parent
TRACES = DOCS.parent / "tests/fixtures/pairs/three_stages/before"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        traces = shutil.copytree(TRACES, Path(folder, "pipeline"))
        command = [sys.executable, "-m", "tracekit", "serve", traces, "--port", "0"]
        with subprocess.Popen(
            [*command, "--store", f"{folder}/s"], stdout=subprocess.PIPE
        ) as server:
            try:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1200, "height": 700})
                url = server.stdout.readline().decode().strip()
                page.goto(f"{url}#view=timeline&path=1&start=105000000&end=335000000")
                page.wait_for_selector(".timeline[aria-busy=false]")
                page.screenshot(path=DOCS / "timeline.png", animations="disabled")
            finally:
                server.terminate()
