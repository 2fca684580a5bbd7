import subprocess
import sys

import pytest
from support import CNN, ROOT, column

STAND_IN = """if True:
    import gzip, sys, tracekit, types
    def export(path):
        open(path, "wb").write(gzip.open(sys.argv[1]).read())
    tracekit.trace_handler("mine")(types.SimpleNamespace(export_chrome_trace=export))"""


def test_the_run_is_there_when_the_program_ends(store):
    subprocess.run([sys.executable, "-c", STAND_IN, CNN], check=True)
    assert column(store.run("mine"), "SELECT step FROM steps") == [2, 3, 4]


def test_two_gloo_ranks_and_two_windows_land_in_one_run(store):
    pytest.importorskip("torch")
    script = ROOT / "tests/fixtures/scripts/train_with_handler.py"
    subprocess.run([sys.executable, script], check=True, capture_output=True)
    (run,) = store.runs()
    assert run.ranks == [0, 1]
    assert column(run, "SELECT step FROM steps WHERE rank = 1 ORDER BY 1") == [2, 3, 6, 7]
