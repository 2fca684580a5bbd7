"""Pairs each free with its allocation."""

from tracekit.columns.arrays import NO_ROW, Bytes, Int32s, Int64s, Mask
from tracekit.columns.kernels.jit import kernel

PAIRED, UNALLOCATED, REUSED, FREED_TWICE = range(4)
_FREED = -2  # in `latest`: the last that was seen of the key is a free


@kernel
def pair_frees(
    key: Int32s, size: Int64s, is_address: Mask, latest: Int32s, freed_by: Int32s, verdict: Bytes
) -> None:
    """Pair each free with the latest live allocation of its key. An address holds only one.

    `latest` has a slot for each key. It and `freed_by` start as all -1.
    """
    for row in range(len(key)):
        own, top = key[row], latest[key[row]]
        # While an allocation is live, its `freed_by` holds the one beneath it, as a negative.
        if size[row] > 0:
            if top >= 0 and is_address[row]:
                freed_by[top], verdict[row], top = row, REUSED, NO_ROW
            freed_by[row], latest[own] = -2 - max(top, NO_ROW), row
        elif size[row] < 0 and top >= 0:
            beneath = -2 - freed_by[top]
            freed_by[top], latest[own] = row, beneath if beneath >= 0 else _FREED
        elif size[row] < 0:
            verdict[row] = FREED_TWICE if top == _FREED and is_address[row] else UNALLOCATED
            latest[own] = _FREED
    for row in range(len(key)):
        freed_by[row] = max(freed_by[row], NO_ROW)
