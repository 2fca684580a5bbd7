"""Numbers the distinct paths through a forest of named rows."""

from tracekit.columns.arrays import NO_ROW, Int32Rows, Int32s, Int64s
from tracekit.columns.kernels.jit import kernel

NO_NAME = -1
PARENT, NAME, DEPTH = range(3)
_MIXER = 0x2545F4914F6CDD1D


@kernel
def number_paths(
    above: Int64s, names: Int64s, deepest: int, slots: Int32s, paths: Int32Rows, path_of: Int32s
) -> int:
    """Give each row the path of the earlier row `above` it, extended by its name if it has one.

    `slots` starts as all -1, and its length is a power of two above the number of rows.
    Fills a row of `paths` for each distinct path, and returns how many there are.
    """
    count = 0
    for row in range(len(above)):
        parent = path_of[above[row]] if NO_ROW < above[row] < row else NO_ROW
        depth = paths[parent, DEPTH] if parent != NO_ROW else 0
        path_of[row] = parent
        if names[row] == NO_NAME or depth >= deepest:
            continue
        mixed = parent * _MIXER + names[row]
        slot = (((mixed ^ (mixed >> 32)) * _MIXER) >> 32) & (len(slots) - 1)
        while slots[slot] >= 0 and (
            paths[slots[slot], PARENT] != parent or paths[slots[slot], NAME] != names[row]
        ):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = count
            paths[count, PARENT], paths[count, NAME] = parent, names[row]
            paths[count, DEPTH] = depth + 1
            count += 1
        path_of[row] = slots[slot]
    return count
