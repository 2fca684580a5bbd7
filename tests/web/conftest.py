import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import CNN, FIXTURES, GPU_JOB, document, program

import tracekit

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)


@pytest.fixture(scope="package")
def browser():
    path = program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a URL. Any console error, or any request to another place, fails the test."""
    page, faults, origins = browser.new_page(viewport={"width": 1300, "height": 900}), [], []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda r: r.url.startswith(("data:", *origins)) or faults.append(r.url))

    def open_page(url, fragment=""):
        origins.append(url.partition("?")[0])
        page.goto("about:blank")
        page.goto(f"{url}#{fragment}")
        page.wait_for_selector("main > [aria-busy=false]", state="attached")
        return page

    yield open_page
    page.close()
    assert faults == []


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    store = tracekit.Store(folder / "store")
    (folder / "gpu.json").write_bytes(document(GPU_JOB))
    for trace in (CNN, FIXTURES / "pytorch/groups", folder / "gpu.json"):
        store.ingest(trace)
    command = [sys.executable, "-m", "tracekit", "serve", "--port", "0", "--store", store.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield SimpleNamespace(url=process.stdout.readline().strip(), store=store)
        finally:
            process.terminate()
    assert process.returncode == 0
