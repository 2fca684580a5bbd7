"""The docs are current, and their examples run."""

import re
import runpy
import shlex
import shutil

import pytest
import typer
from snapshots import Allocator
from support import CNN, FIXTURES, ROOT, TIMELINE, annotation, call, kernel, op, read_json

import tracekit
from tracekit.cli.commands import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    regenerated = runpy.run_path(str(ROOT / "docs/generate.py"))["regenerated"]
    assert regenerated(text) == text, "run: python docs/generate.py"
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = (page.parent / path if path else page).read_text("utf-8", "replace")
        headings = re.findall(r"## (.*)\n", target.lower().replace(".", "").replace("`", ""))
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("query", blocks(ROOT / "docs/sql.md", "sql"), ids=lambda query: query[:40])
def test_each_useful_query_finds_something(query, ingest):
    events = read_json(CNN)["traceEvents"]
    at = next(event["ts"] for event in events if event["name"] == "ProfilerStep#2")
    gpu = [
        op("aten::item", at + 1, 9, tid=2),
        call("cudaLaunchKernel", at + 2, 1, 1, tid=2),
        call("cudaStreamSynchronize", at + 4, 5, 2, tid=2),
        annotation("gloo:all_reduce", at + 1, 5, tid=3),
        kernel("gemm", at + 3, 5, 1),
    ]
    assert ingest([*events, *gpu], distributedInfo={"world_size": 2}).sql(query).height > 0


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_run(page):
    shutil.copy(TIMELINE, "timeline.json")
    (example,) = blocks(ROOT / page, "python")
    exec(example, names := {})
    assert names["ops"]["name"][0] == "TopKV2"


def test_the_readme_shows_a_true_report_and_ci_runs_its_commands():
    readme = ROOT / "README.md"
    shown = tracekit.load(FIXTURES / "pytorch/groups").report(limit=2).render(width=100)
    assert blocks(readme, "text") == [shown]
    for command in blocks(readme, "sh")[:2]:
        assert command in (ROOT / ".ci/run").read_text()


def test_the_walkthrough_shows_what_its_commands_print(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    shutil.copytree(FIXTURES / "pytorch/loader", ".", dirs_exist_ok=True)
    for block in blocks(ROOT / "docs/walkthrough.md", "console"):
        command, printed = block.split("\n", 1)
        assert cli(*shlex.split(command)[2:]).out == printed


def commands_of(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [re.split(r" [|>#] ", line)[0] for line in lines if line.startswith("tracekit ")]


@pytest.mark.parametrize("page", [*filter(commands_of, PAGES)], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, cli, store, save):
    for name in ("timeline.json", "report.sqlite"):
        shutil.copy(TIMELINE, name)
    for name, trace in (("before", "slow"), ("after", "fixed")):
        shutil.copy(FIXTURES / f"pytorch/loader/{trace}.json.gz", f"{name}.json")
    (allocator := Allocator()).allocate(512)
    save(allocator.dumps(), "snapshot.pickle")
    store.ingest(*FIXTURES.glob("pytorch/ddp*.trace.json.gz"))
    for arguments in (shlex.split(command)[1:] for command in commands_of(page)):
        # What needs a server has tests of its own, and here only its options are checked.
        if re.search("^serve|ray|s3://", " ".join(arguments)):
            typer.main.get_command(app).commands[arguments[0]].make_context("", arguments[1:])
        else:
            result = cli(*arguments)
            assert result.status == 0, (arguments, result.err)
