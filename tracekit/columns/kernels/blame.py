"""Shares each wait in a collective among the ranks that caused it."""

from typing import NamedTuple

from tracekit.columns.arrays import NO_ROW, Array, Floats, Int64s, Mask, MaskRows
from tracekit.columns.kernels.jit import helper, kernel

LOOK_BACK = 50
"""This many of a rank's earlier calls are searched for what kept it waiting."""


class Calls(NamedTuple):
    """Holds the matched calls, in the order of their collectives.

    Ranks are numbered without gaps.
    """

    place: Int64s  # its rank's number
    start: Int64s
    end: Int64s
    wait: Int64s
    exposed: Int64s  # the part of the wait that no compute overlaps
    meeting: Int64s  # its group if all members end it together, and else -1
    late: Int64s  # the call of the rank that it waited for
    previous: Int64s  # its rank's call before it


class Blame(NamedTuple):
    """Holds each call's blame, in the entries from `first[call]` to `first[call + 1]`."""

    first: Int64s
    place: Int64s
    time: Floats


@helper
def _add_earlier_waits(
    calls: Calls, is_member: Mask, blame: Blame, call: int, other: int, weight: float, sums: Array
) -> float:
    """Return how long a call's rank has waited since it last met the other, and add to `sums`."""
    waited, earlier = 0.0, calls.previous[call]
    for _ in range(LOOK_BACK):
        if earlier == NO_ROW:
            break
        if calls.end[earlier] <= calls.start[call]:
            if calls.meeting[earlier] >= 0 and is_member[calls.meeting[earlier], other]:
                break
            for entry in range(blame.first[earlier], blame.first[earlier + 1]):
                waited += blame.time[entry]
                sums[blame.place[entry]] += weight * blame.time[entry]
        earlier = calls.previous[earlier]
    return waited


@kernel
def share_blame(calls: Calls, is_member: MaskRows, sums: Floats, blame: Blame) -> bool:
    """Share out each wait. A rank that was late because it had to wait passes that blame on.

    `sums` has a zero for each rank. Returns False if `blame` has too little room.
    """
    count = 0
    for call in range(len(calls.place)):
        late, own, exposed = calls.late[call], calls.place[call], calls.exposed[call]
        if count + len(sums) > len(blame.place):
            return False
        if exposed > 0:
            culprit = calls.place[late]
            theirs = _add_earlier_waits(calls, is_member, blame, late, own, 0.0, sums)
            mine = _add_earlier_waits(calls, is_member, blame, call, culprit, 0.0, sums)
            passed_on = min(max(theirs - mine, 0.0) / calls.wait[call], 1.0) * exposed
            sums[culprit], first, last = exposed - passed_on, culprit, culprit + 1
            if passed_on > 0:
                _add_earlier_waits(calls, is_member, blame, late, own, passed_on / theirs, sums)
                first, last = 0, len(sums)
            for place in range(first, last):
                if sums[place] >= 0.5:
                    blame.place[count], blame.time[count], count = place, sums[place], count + 1
                sums[place] = 0.0
        blame.first[call + 1] = count
    return True
