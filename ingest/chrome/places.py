"""Names where a scan stands. The plain scanner and the repairing one hand this to each other."""

LARGEST_RECORD = 64 << 20

# Places: outside any document, between JSON lines, in one of the two lists of events, or among
# the document's own members.
OUTSIDE, IN_LINES, IN_EVENTS, IN_SAMPLES, IN_MEMBERS = range(5)
# What came last. LOST is damage that has been noted, and has not ended yet.
AFTER_OPENING, AFTER_VALUE, AFTER_COMMA, LOST = range(4)
# The items of a scan's progress.
POSITION, PLACE, LAST, ROWS, OPEN_DOCUMENTS = range(5)
# How a scanner's turn ends: at the chunk's end, for the other scanner, or with a buffer full.
FINISHED, PAUSED, NO_ROOM = range(3)
