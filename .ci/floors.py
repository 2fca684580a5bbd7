"""Prints pip constraints that hold each dependency at the oldest version that tracekit allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
wanted = [*project["dependencies"], *extras["ray"], *extras["s3"]]
print("\n".join(re.sub(r">=([\d.]+).*", r"==\1", one) for one in wanted if ">=" in one))
print("click<8.4")  # the oldest typer uses what later releases of click deprecate
