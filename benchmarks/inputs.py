"""Makes the benchmark's large traces from small real ones: `inputs.py SHARED FOLDER`."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

DAMAGED_RECORDS = 1000
_OP = b'"cat": "cpu_op", "name": "'
# What follows the opening quote of an op's name.
_DAMAGE = (
    b'lib = Library("tests", "IMPL")\n(1): ',
    rb"C:\Users\me\torch\cuda\__init__.py(219): ",
    b"\xff\x01\xc3",
    b'cut    {\n    "ph": "X", ' + _OP,
    b'x", "bandwidth": inf, "group": , "rest": "',
)


def damage(trace: Path, out: Path) -> None:
    text = trace.read_bytes()
    with out.open("wb") as file:
        done = 0
        for number in range(DAMAGED_RECORDS):
            start = max(done, number * len(text) // (DAMAGED_RECORDS + 20))
            at = text.index(_OP, start) + len(_OP)
            file.write(text[done:at] + _DAMAGE[number % len(_DAMAGE)])
            done = at
        file.write(text[done:])


def make(shared: Path, folder: Path) -> None:
    def tile(source: Path, name: str, copies: int) -> None:
        tool = shared / "tools/tile_trace.py"
        subprocess.run([sys.executable, tool, source, folder / name, str(copies)], check=True)

    kineto = shared / "corpus/public/kineto"
    ddp = kineto / "ddp_collective_args_a100.pt.trace.json.gz"
    tile(ddp, "plain.json", 52)
    one_line = json.dumps(json.loads(gzip.decompress(ddp.read_bytes())), separators=(",", ":"))
    (folder / "one_line.json").write_text(one_line)
    tile(folder / "one_line.json", "minified.json", 52)
    tile(kineto / "llm_eager_b200.pt.trace.json.gz", "frames.json", 36)
    damage(folder / "plain.json", folder / "damaged.json")
    with (
        (folder / "plain.json").open("rb") as plain,
        gzip.open(folder / "gzip.json.gz", "wb", 6) as gz,
    ):
        shutil.copyfileobj(plain, gz)


if __name__ == "__main__":
    make(*map(Path, sys.argv[1:]))
