"""Sizes and times as people type them."""

import re

from tracekit.errors import UsageError

_TIME_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_NUMBER = r"(\d{1,18}(?:\.\d*)?) ?"


def parse_size(text: str, flag: str) -> int:
    if not (found := re.fullmatch(_NUMBER + r"(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise UsageError(f"{flag} takes a size such as 512MiB or 2GB, not {text!r}")
    unit: int = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    return round(float(found[1]) * unit)


def parse_time(text: str) -> int | None:
    found = re.fullmatch(_NUMBER + "(ns|us|ms|s)", text)
    return min(round(float(found[1]) * _TIME_UNITS[found[2]]), 2**62) if found else None
