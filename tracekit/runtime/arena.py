"""An allocator for numpy that puts large arrays in a mapped file, and a watch on resident memory.

They are native code because numpy also frees memory while an exception is under way, when no Python
may run, and because the watch must not wait for the GIL. Addresses are plain integers here.
"""

from tracekit.columns.arrays import Array, Bytes, Int64s
from tracekit.columns.kernels.jit import c_function, callback, helper, kernel
from tracekit.columns.kernels.primitives import words_at

LOCK_WORDS, MOST_BLOCKS = 8, 1 << 16
# After the lock. Blocks are pairs of a start and an end within the file, in order.
BASE, CAPACITY, FILE, USED, COUNT, WATCHED, CLOSED, BLOCKS = range(LOCK_WORDS, LOCK_WORDS + 8)
STATE_WORDS = BLOCKS + 2 * MOST_BLOCKS
SMALLEST_BYTES = 1 << 19
_PAGE, _DONT_NEED, _WATCH_MICROS = 4096, 4, 4000


_malloc, _calloc = c_function("malloc", 1), c_function("calloc", 2)
_realloc, _free = c_function("realloc", 2), c_function("free", 1, result_bits=0)
_memset, _memmove = c_function("memset", 3), c_function("memmove", 3)
_lock, _unlock = c_function("pthread_mutex_lock", 1), c_function("pthread_mutex_unlock", 1)
_reserve, _pread = c_function("posix_fallocate", 3, result_bits=32), c_function("pread", 4)
_madvise, _munmap = c_function("madvise", 3), c_function("munmap", 2)
_usleep = c_function("usleep", 1)


@helper
def take_block(state: Array, size: int) -> int:
    """The start of the first gap that is large enough, or -1."""
    at, start, last = BLOCKS, 0, BLOCKS + 2 * state[COUNT]
    size = (size + _PAGE - 1) // _PAGE * _PAGE
    while at < last and state[at] - start < size:
        start, at = state[at + 1], at + 2
    if last == STATE_WORDS or not 0 < size <= state[CAPACITY] - start:
        return -1
    for index in range(last - 1, at - 1, -1):
        state[index + 2] = state[index]
    state[at], state[at + 1], state[COUNT] = start, start + size, state[COUNT] + 1
    return start


@helper
def release_block(state: Array, start: int) -> None:
    at, state[COUNT] = BLOCKS, state[COUNT] - 1
    while state[at] != start:
        at += 2
    for index in range(at, BLOCKS + 2 * state[COUNT]):
        state[index] = state[index + 2]


@helper
def _allocate(context: int, size: int, zeroed: bool) -> int:
    state = words_at(context)
    _lock(context)
    start, used = take_block(state, size), state[USED]
    # The disk's space is taken now, because to run out of it later would kill the process.
    if start >= 0 and start + size > used and _reserve(state[FILE], used, start + size - used):
        release_block(state, start)
        start = -1
    if start >= 0:
        state[USED] = max(used, start + size)
    _unlock(context)
    if zeroed and 0 <= start < used:
        _memset(state[BASE] + start, 0, min(size, used - start))
    return int(state[BASE] + start) if start >= 0 else 0


@helper
def _size_of(context: int, address: int) -> int:
    """Return the size of the block at an address, or 0 if that is none of the file's blocks."""
    state, size = words_at(context), 0
    if not 0 <= address - state[BASE] < state[CAPACITY]:
        return 0
    _lock(context)
    for at in range(BLOCKS, BLOCKS + 2 * state[COUNT], 2):
        if state[at] == address - state[BASE]:
            size = state[at + 1] - state[at]
            break
    _unlock(context)
    return size


@helper
def _release(context: int, address: int, size: int) -> None:
    state = words_at(context)
    _lock(context)
    release_block(state, address - state[BASE])
    if state[CLOSED]:
        _munmap(address, size)
    _unlock(context)


@callback
def allocate(context: int, size: int) -> int:
    if size < SMALLEST_BYTES or words_at(context)[CLOSED]:
        return int(_malloc(size))
    return _allocate(context, size, False)


@callback
def allocate_zeros(context: int, count: int, width: int) -> int:
    if count * width < SMALLEST_BYTES or words_at(context)[CLOSED]:
        return int(_calloc(count, width))
    return _allocate(context, count * width, True)


@callback
def resize(context: int, address: int, size: int) -> int:
    old_size = _size_of(context, address)  # numba cannot type `:=` here
    if not old_size:
        return int(_realloc(address, size))
    moved = int(_malloc(size)) if words_at(context)[CLOSED] else _allocate(context, size, False)
    if moved:
        _memmove(moved, address, min(size, old_size))
        _release(context, address, old_size)
    return moved


@callback
def release(context: int, address: int, size: int) -> None:
    own_size = _size_of(context, address)
    if own_size:
        _release(context, address, own_size)
    else:
        _free(address)


@kernel
def close(state: Int64s) -> int:
    """Unmap all but the blocks that are alive, each of which is unmapped when it is released.

    Returns where the last of those ends.
    """
    _lock(state.ctypes.data)
    state[CLOSED], start = 1, 0
    for at in range(BLOCKS, BLOCKS + 2 * state[COUNT], 2):
        if state[at] > start:
            _munmap(state[BASE] + start, state[at] - start)
        start = state[at + 1]
    if state[CAPACITY] > start:
        _munmap(state[BASE] + start, state[CAPACITY] - start)
    _unlock(state.ctypes.data)
    return int(start)


@kernel
def watch_resident(
    state: Int64s, statm: int, text: Bytes, most_pages: int, least_mapped: int
) -> None:
    """Whenever too much is resident, let go of the file's pages. They keep their content."""
    while state[WATCHED]:
        field = resident = mapped = 0
        for index in range(_pread(statm, text.ctypes.data, len(text), 0)):
            if text[index] == 32:
                field += 1
            elif field == 1:
                resident = 10 * resident + text[index] - 48
            elif field == 2:
                mapped = 10 * mapped + text[index] - 48
        if resident > most_pages and mapped > least_mapped:
            _madvise(state[BASE], state[USED], _DONT_NEED)
        _usleep(_WATCH_MICROS)
