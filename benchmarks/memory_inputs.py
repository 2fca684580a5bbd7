"""Makes large memory histories from a small real one: `memory_inputs.py SHARED FOLDER`."""

import gzip
import pickle
import sys
from pathlib import Path

SNAPSHOT_COPIES = 255
_RECORD = (
    '{{"ph":"i","cat":"cpu_instant_event","name":"[memory]","pid":1,"tid":1,"ts":{},"args":'
    '{{"Total Reserved":{},"Total Allocated":{},"Bytes":{},"Addr":{},'
    '"Device Id":0,"Device Type":1}}}},\n'
)


def closed_history(trace: list[dict]) -> list[dict]:
    """Its allocations and frees, and a free for each block that it leaves, so it can repeat."""
    entries = [entry for entry in trace if not entry["action"].startswith("segment")]
    live = {}
    for entry in entries:
        live[entry["addr"]] = entry if entry["action"] == "alloc" else None
    return entries + [entry | {"action": "free_completed"} for entry in live.values() if entry]


def write_trace(path: Path, history: list[dict], reserved: int, count: int) -> None:
    changes = [
        (entry["addr"], -(-entry["size"] // 512) * (512 if entry["action"] == "alloc" else -512))
        for entry in history
        if entry["action"] != "free_requested"
    ]
    with path.open("w") as file:
        file.write('{"traceEvents":[\n')
        in_use = 0
        for number in range(count):
            address, size = changes[number % len(changes)]
            in_use += size
            file.write(_RECORD.format(number, reserved, in_use, size, address))
        file.write(
            f'{{"ph":"X","cat":"cpu_op","name":"run","pid":1,"tid":1,"ts":0,"dur":{count}}}]}}'
        )


def make(shared: Path, folder: Path) -> None:
    source = shared / "corpus/public/memory-snapshot/full_history.pickle.gz"
    snapshot = pickle.loads(gzip.decompress(source.read_bytes()))
    trace = snapshot["device_traces"][0]
    history, reserved = closed_history(trace), sum(s["total_size"] for s in snapshot["segments"])
    for millions in (1, 10):
        write_trace(folder / f"{millions}.json", history, reserved, millions * 10**6)

    # As in a real snapshot, entries have lists of their own, and share the frames in them.
    grown = [entry for entry in trace if entry["action"].startswith("segment")]
    last = history[: len(trace) - len(grown)]
    for entries in [history] * (SNAPSHOT_COPIES - 1) + [last]:
        lists = {}
        for entry in entries:
            frames = lists.setdefault(id(entry["frames"]), list(entry["frames"]))
            grown.append(entry | {"frames": frames, "time_us": trace[0]["time_us"] + len(grown)})
    with (folder / "snapshot.pickle").open("wb") as file:
        pickle.dump(snapshot | {"device_traces": [grown]}, file, 4)


if __name__ == "__main__":
    make(*map(Path, sys.argv[1:]))
