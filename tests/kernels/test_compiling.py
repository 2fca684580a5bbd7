"""A kernel is compiled once wherever its code can be kept, and a fault in that costs only time."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CNN, program

from tracekit.columns.arrays import Bytes, Int64s
from tracekit.columns.compiling.with_numba import dispatcher
from tracekit.columns.kernels import primitives
from tracekit.columns.kernels.lanes import first_nesting_lanes

SCRIPT = """if True:
    import logging, sys, numpy as np
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    from tracekit.columns.kernels.lanes import first_nesting_lanes as kernel
    starts, ends, lanes = np.array([0, 5]), np.array([10, 20]), np.zeros(2, np.int64)
    kernel(starts, ends, np.zeros((4, 4), np.int64), np.zeros(4, np.int64), lanes)
    print(lanes, "numba" in sys.modules)"""
SKIPPED_LATER = "compiling 2 kernels; later runs skip this\n"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="folders are set as on Linux")


@pytest.fixture
def variables(tmp_path):
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    own = os.environ | {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        own.pop(name, None)
    yield own
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


@pytest.fixture
def python(variables):
    # Without that right, root obeys a file's mode too.
    plain = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    return lambda *arguments: subprocess.run(
        [*plain, sys.executable, *arguments], env=variables, capture_output=True, text=True
    )


@pytest.fixture
def run(python):
    """Runs a kernel in a new process, and returns what that said."""

    def said(by_numba=False, before=""):
        done = python("-c", f"{before}\n{SCRIPT}")
        assert done.stdout == f"[0 1] {by_numba}\n", done.stderr
        return done.stderr

    return said


def test_a_damaged_file_is_compiled_again_and_a_read_only_cache_is_used(run):
    assert run() == SKIPPED_LATER
    (path,) = Path("home").rglob("*.first_nesting_lanes.*")
    for damage in (lambda data: data[:-50], lambda data: data[:99] + b"?" + data[100:]):
        path.write_bytes(damage(path.read_bytes()))
        assert run() == "compiling 1 kernel; later runs skip this\n"
    subprocess.run(["chmod", "-R", "a-w", "home"], check=True)
    assert run() == ""


def test_with_a_read_only_home_a_private_folder_keeps_the_code(run):
    Path("home").chmod(0o500)
    assert (run(), run()) == (SKIPPED_LATER, "")

    (private,) = Path("tmp").iterdir()
    private.chmod(0o777)
    said = run()
    assert "later runs skip" not in said
    assert "so the next run compiles it again. Set NUMBA_CACHE_DIR" in said


def test_processes_that_start_at_once_compile_once(variables):
    options = {"env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, "-c", SCRIPT], **options) for _ in range(3)]
    outputs, said = zip(*(process.communicate() for process in started), strict=True)
    assert set(outputs) == {"[0 1] False\n"}
    assert sorted(said) == ["", "", SKIPPED_LATER]


NEW_RELEASES = {
    "a hook is gone": "from numba.core import codegen; del codegen.CPUCodeLibrary.add_ir_module",
    "arguments move": """
from tracekit.columns.compiling import signatures
def add_words(types, values, words, add=signatures.add_words):
    add(types, values, words)
    words[5], words[6] = words[6], words[5]
signatures.add_words = add_words""",
    "the compiler crashes": "import os; os.abort()",
}


@pytest.mark.parametrize("change", NEW_RELEASES)
def test_where_building_fails_numba_runs_the_kernel(change, run, variables, tmp_path):
    in_the_builder = f"import os\nif 'NUMBA_OPT' in os.environ: exec({NEW_RELEASES[change]!r})"
    (tmp_path / "sitecustomize.py").write_text(in_the_builder)
    variables |= {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run(by_numba=True)


@pytest.mark.parametrize("banner", [b"Welcome to the cluster\n", b"built\n\xff no line end"])
def test_a_banner_at_the_start_of_python_is_not_taken_for_code(banner, run, variables, tmp_path):
    in_the_builder = f"import os\nif 'NUMBA_OPT' in os.environ: os.write(1, {banner!r})"
    (tmp_path / "sitecustomize.py").write_text(in_the_builder)
    variables["PYTHONPATH"] = str(tmp_path)
    assert (run(), run()) == (SKIPPED_LATER, "")


def test_where_loading_fails_numba_runs_the_kernel(run, variables, tmp_path):
    variables["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")
    run(by_numba=True, before="import llvmlite.binding as b; del b.ObjectFileRef")


def test_numba_alone_gives_the_same_tables_and_can_spill(python, variables, tmp_path):
    script = """if True:
        import sys, tracekit
        from tracekit.columns.kernels import jit
        from tracekit.runtime import memory_limit
        jit.CAN_LOAD_OBJECT_CODE, memory_limit.PROGRAM_BYTES = sys.argv[2] == "own", 500 * 10**6
        run = tracekit.Store(sys.argv[2], memory_limit="500MB").ingest(sys.argv[1])
        print(run.sql("SELECT bit_xor(hash(e)) FROM events e").item(), "numba" in sys.modules)"""
    variables.clear()
    variables |= os.environ
    own = python("-c", script, CNN, "own").stdout
    variables["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")
    assert python("-c", script, CNN, "numba").stdout == own.replace("False", "True") != own


def test_after_the_command_no_input_needs_compiling(python, variables, save):
    first = python("-m", "tracekit", "report", CNN)
    assert first.returncode == 0
    compiled = {path.name.split(".")[-2] for path in Path("home").rglob("tracekit.*")}
    assert "scan_plain" in compiled
    assert compiled.isdisjoint({"scan_chunk", "decode_events", "decode_leaves", "run_allocator"})

    ours, terminal = pty.openpty()
    command = [sys.executable, "-m", "tracekit", "compile"]
    shown = b""
    with subprocess.Popen(
        command, env=variables | {"TERM": "xterm"}, stderr=terminal, stdout=subprocess.PIPE
    ) as process:
        os.close(terminal)
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += screen.read(4096)
        assert str(Path("home").absolute()) in process.stdout.read().decode()
    assert b"Compiling" in shown

    subprocess.run(["chmod", "-R", "a-w", "home"], check=True)
    damaged = save(b'[{"ph":"X","name":"a "b"","ts":1,"dur":2},')
    for trace in (damaged, CNN.parent / "groups", CNN.parent.parent / "jax"):
        done = python("-m", "tracekit", "export", trace, "--output", "out.json")
        assert (done.returncode, "compiling" in done.stderr) == (0, False), done.stderr
    assert "cannot write to" in python("-m", "tracekit", "compile").stderr


def test_an_array_of_another_type_still_gives_the_right_answer(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")  # which keeps numba's cache out of the source
    spans, lanes = np.array([[0, 10], [5, 20]]), np.zeros(2, np.int32)
    with pytest.warns(RuntimeWarning, match="first_nesting_lanes is compiled again"):
        first_nesting_lanes(*spans.T, np.zeros((4, 4), np.int64), np.zeros(4, np.int64), lanes)
    assert list(lanes) == [0, 1]


def test_a_checked_kernel_raises_outside_its_arrays(python, variables):
    variables["NUMBA_BOUNDSCHECK"] = "1"
    done = python("-c", SCRIPT.replace("np.zeros(2,", "np.zeros(1,"))
    assert "IndexError: an index is out of bounds in the kernel first_nesting_lanes" in done.stderr


def use_every_primitive(data: Bytes, other: Bytes, found: Int64s) -> None:
    found[0], found[1] = primitives.byte_at(data, 1), primitives.word_at(data, 1)
    found[2], found[3] = primitives.plain_run(data, 0), primitives.digit_run(data, 0)
    found[4], found[5] = primitives.space_run(data, 0), primitives.matching_run(data, 0, other, 0)
    primitives.copy_block(data, 2, other, 1)
    found[6] = primitives.put_byte(other, 0, 0x1FF)


def test_the_primitives_do_what_their_plain_versions_do(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    compiled = dispatcher(use_every_primitive)
    runs = st.sampled_from([b"0189", b" \t\r\n", b'a"\\\x7f\x80\x1f/:', b"ab\xfe\xff"]).flatmap(
        lambda alphabet: st.lists(st.sampled_from(alphabet), max_size=20).map(bytes)
    )

    @given(runs, st.binary(min_size=20, max_size=20), st.integers(0, 19))
    def check(run, rest, same):
        results = []
        for function in (use_every_primitive, compiled):
            data, found = np.frombuffer(bytearray(run + rest), np.uint8), np.zeros(7, np.int64)
            function(data, other := np.append(data[:same], data[::-1]), found)
            results.append((found.tolist(), other.tobytes()))
        assert results[0] == results[1]

    check()


def test_a_broken_install_is_named_and_is_forgotten_once_it_is_mended(run, python, variables):
    Path("broken").mkdir()
    Path("broken/numba.py").write_text("raise ImportError('Numba needs NumPy 2.2 or less')")
    usual, variables["PYTHONPATH"] = variables.get("PYTHONPATH", ""), "broken"
    assert "Numba needs NumPy 2.2 or less" in python("-m", "tracekit", "compile").stderr
    variables["PYTHONPATH"] = usual
    assert run() == SKIPPED_LATER


def test_the_command_refuses_a_folder_that_it_cannot_make(python, variables):
    Path("file").touch()
    variables["NUMBA_CACHE_DIR"] = "file/cache"
    assert "cannot write to file/cache" in python("-m", "tracekit", "compile").stderr


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["Ctrl-C", "to the command alone"])
def test_an_interrupt_ends_the_compilation(send, variables):
    command = [sys.executable, "-m", "tracekit", "ingest", CNN]
    options = {"env": variables, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        assert b"compiling" in process.stderr.readline()
        while not any(Path("home").rglob("tracekit.*")):
            time.sleep(0.01)
        send(process.pid, signal.SIGINT if send is os.killpg else signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == (b"", 130)
    assert len(list(Path("home").rglob("tracekit.*"))) < 20
