import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import CNN, ROOT, column

import tracekit

STAND_IN = """if True:
    import gzip, sys, tracekit, types
    def export(path):
        open(path, "wb").write(gzip.open(sys.argv[1]).read())
    tracekit.trace_handler("mine")(types.SimpleNamespace(export_chrome_trace=export))"""


def test_the_run_is_there_when_the_program_ends(store):
    subprocess.run([sys.executable, "-c", STAND_IN, CNN], check=True)
    assert column(store.run("mine"), "SELECT step FROM steps") == [2, 3, 4]


def test_each_named_handler_of_a_job_has_its_own_traces_and_the_stores_limit(monkeypatch):
    shared, commands = {}, []
    agreeing = SimpleNamespace(compare_set=lambda key, _, own: shared.setdefault(key, own).encode())
    distributed = SimpleNamespace(
        **dict.fromkeys(("is_available", "is_initialized", "get_rank"), lambda: 1),
        distributed_c10d=SimpleNamespace(_get_default_store=lambda: agreeing),
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: commands.append(thread._args))
    profiler = SimpleNamespace(export_chrome_trace=lambda path: Path(path).touch())
    for name in ("slow", "fixed"):
        tracekit.trace_handler(name, store=tracekit.Store(memory_limit="600MB"))(profiler)
    assert [len(list(folder.iterdir())) for folder, _ in commands] == [1, 1]
    assert "--memory-limit=600000000" in commands[0][1]


def test_a_trace_that_cannot_be_saved_does_not_stop_the_training(save, caplog):
    tracekit.trace_handler(folder=save(b"not a folder"))(None)
    assert "a trace was not saved" in caplog.text


def test_two_gloo_ranks_and_two_windows_land_in_one_run(store):
    pytest.importorskip("torch")
    script = ROOT / "tests/fixtures/scripts/train_with_handler.py"
    subprocess.run([sys.executable, script], check=True, capture_output=True)
    (run,) = store.runs()
    assert run.ranks == [0, 1]
    assert column(run, "SELECT step FROM steps WHERE rank = 1 ORDER BY 1") == [2, 3, 6, 7]
