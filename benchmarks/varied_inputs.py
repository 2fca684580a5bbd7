"""Gives each copy in a grown trace text of its own: `varied_inputs.py GROWN OUT COPIES`.

Kernels, Python frames and shapes then repeat only within a copy, and so no more often than in the
real trace. The names of ops and runtime calls stay, as a framework has only so many.
"""

import re
import sys
from pathlib import Path

_NAME = re.compile(rb'("cat": "(?:kernel|python_function)",\s*"name": "[^"]*)"')
_SHAPES = re.compile(rb'"Input (?:Dims|Strides)": [][\d, ]*')


def varied(text: bytes, copy: int) -> bytes:
    def widen(size: re.Match[bytes]) -> bytes:
        return b"%d" % (int(size[0]) + 8 * copy * (int(size[0]) > 1))

    text = _NAME.sub(rb'\1_%d"' % copy, text)
    return _SHAPES.sub(lambda shapes: re.sub(rb"\d+", widen, shapes[0]), text)


def main(grown: Path, out: Path, copies: int) -> None:
    with grown.open("rb") as source, out.open("wb") as file:
        for copy in range(copies):
            text = source.read(grown.stat().st_size // copies + 1) + source.readline()
            file.write(varied(text, copy))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
