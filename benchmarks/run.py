"""Times tracekit beside its peers on large traces, and prints one table."""

import argparse
import tempfile
from pathlib import Path

from analyses import memory, path
from formats import chrome, nsight, rocprof, xplane
from jobs import HERE, warm_up
from looks import looks, variety
from measure import EARLIER, describe_machine, markdown_table
from pages import pages
from scale import large, pod, thousands

_IN_ORDER = (looks, variety, chrome, nsight, rocprof, xplane, memory, path)
SUITES = {suite.__name__: suite for suite in (*_IN_ORDER, pod, thousands, pages, large)}
HEADER = ["Work", "Seconds", "Peak GB", "Time ratio", "Target", "Over the earlier version"]
PACKAGES = [
    "tracekit",
    "numba",
    "pyarrow",
    "duckdb",
    "orjson",
    "pysimdjson",
    "HolisticTraceAnalysis",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shared",
        type=Path,
        default=HERE.parent.parent / "shared",
        help="the folder that holds corpus/public/ and tools/",
    )
    parser.add_argument("--only", choices=SUITES, nargs="+", default=SUITES)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not (arguments.shared / "corpus/public").is_dir():
        parser.error(f"{arguments.shared} holds no corpus/public")
    rows = [HEADER]
    try:
        for name in arguments.only:
            with tempfile.TemporaryDirectory(prefix="tracekit-benchmark-") as folder:
                warm_up(Path(folder))
                rows += SUITES[name](arguments.shared, Path(folder), arguments.rounds)
    finally:
        print(markdown_table(rows if EARLIER else [row[:-1] for row in rows]), end="\n\n")
        print(f"The best of {arguments.rounds} or more rounds on {describe_machine(PACKAGES)}")


if __name__ == "__main__":
    main()
