"""Reads what a file's name says of the worker that wrote it."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

Coordinates = tuple[tuple[str, int], ...]
"""These are a worker's places along the job's axes, in order of their names, as `("tp", 1)`."""

_NUMBER = r"([0-9]{1,6})(?![0-9])"
_RANKS = [re.compile(rf"(?<![a-z]){word}[-_]?{_NUMBER}", re.I) for word in ("rank", "worker")]
_AXIS = re.compile(rf"(?<![a-z])(dp|pp|tp|ep|cp|dcp)([-_]?){_NUMBER}", re.I)


class Named(NamedTuple):
    rank: int | None
    coordinates: Coordinates
    bare_tp: int | None
    """A number as in `tp8` is a rank or a size, and only the other files can tell which."""
    unsure: Coordinates = ()
    """The numbers of `dp1_tp1_rank3` are places if those of another file have a 0 among them."""


def named_in(name: str) -> Named:
    """SGLang writes `TP-1-DP-0`, and vLLM `dp0_pp0_tp1_rank1`. `llama_tp8_pp2` gives sizes."""
    found = next(filter(None, (rank.search(name) for rank in _RANKS)), None)
    axes = {axis.lower(): (mark, int(number)) for axis, mark, number in _AXIS.findall(name)}
    # Sizes are never 0.
    are_places = bool(found) and any(number == 0 for _, number in axes.values())
    places = {axis: n for axis, (mark, n) in axes.items() if are_places or mark == "-"}
    bare_tp = axes["tp"][1] if "tp" in axes and "tp" not in places else None
    unsure = {axis: n for axis, (_, n) in axes.items() if found and not places}
    return Named(
        int(found[1]) if found else None,
        tuple(sorted(places.items())),
        bare_tp,
        tuple(sorted(unsure.items())),
    )


def shared_start(names: Sequence[str]) -> str:
    """Return the longest text that all the names begin with."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in alike)
