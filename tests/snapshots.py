"""A plain, slow version of PyTorch's caching allocator, which writes snapshots."""

import pickle

MIB = 1 << 20


def up(size, unit):
    return max(-(-size // unit), 1) * unit


class Allocator:
    """`states` has (allocated, reserved, largest free block) after each allocation and free."""

    def __init__(self, expandable=False, device=0):
        self.expandable, self.device = expandable, device
        self.segments, self.trace, self.states, self.top, self.time = (
            [],
            [],
            [],
            1 << 40,
            17 * 10**14,
        )

    def _note(self, action, stream, **more):
        self.time += 10
        self.trace.append({"action": action, "stream": stream, "time_us": self.time, **more})
        if action in ("alloc", "free_completed"):
            blocks = [block for segment in self.segments for block in segment["blocks"]]
            free = [block["size"] for block in blocks if block["state"] == "inactive"]
            reserved = sum(block["size"] for block in blocks)
            self.states.append((reserved - sum(free), reserved, max(free, default=0)))

    @staticmethod
    def _merge(segment):
        merged = []
        for block in segment["blocks"]:
            if merged and merged[-1]["state"] == block["state"] == "inactive":
                merged[-1]["size"] += block["size"]
            else:
                merged.append(block)
        segment["blocks"] = merged
        segment["total_size"] = sum(block["size"] for block in merged)

    def _reserve(self, size, pool):
        small, own = (
            pool["segment_type"] == "small",
            [s for s in self.segments if pool.items() <= s.items()],
        )
        if not (self.expandable and own):
            self.top += 1 << 36
            own = [
                pool | {"address": self.top, "blocks": [], "total_size": 0, "device": self.device}
            ]
            own[0]["is_expandable"] = self.expandable
            self.segments.append(own[0])
        segment, page = own[0], 2 * MIB if small else 20 * MIB
        spare = sum(b["size"] for b in segment["blocks"][-1:] if b["state"] == "inactive")
        amount = up(size - spare, page) if self.expandable or size < 10 * MIB else up(size, 2 * MIB)
        address = segment["address"] + segment["total_size"]
        segment["blocks"].append({"address": address, "size": amount, "state": "inactive"})
        self._merge(segment)
        action = "segment_map" if self.expandable else "segment_alloc"
        self._note(action, pool["stream"], addr=address, size=amount)
        return segment, segment["blocks"][-1]

    def allocate(self, asked, site="work", stream=0, private=(0, 0), frames=None):
        size = up(asked, 512)
        pool = {
            "stream": stream,
            "segment_type": "small" if size <= MIB else "large",
            "segment_pool_id": private,
        }
        fits = [
            (segment, block)
            for segment in self.segments
            for block in segment["blocks"]
            if pool.items() <= segment.items()
            and block["state"] == "inactive"
            and block["size"] >= size
        ]
        best = min(fits, key=lambda fit: (fit[1]["size"], fit[1]["address"]), default=None)
        segment, block = best or self._reserve(size, pool)
        if (rest := block["size"] - size) > (0 if size <= MIB or self.expandable else MIB):
            after = {"address": block["address"] + size, "size": rest, "state": "inactive"}
            segment["blocks"].insert(segment["blocks"].index(block) + 1, after)
            block["size"] = size
        frames = frames or [{"filename": "train.py", "line": 1, "name": site}]
        block |= {"state": "active_allocated", "requested_size": asked, "frames": frames}
        self._note("alloc", stream, addr=block["address"], size=asked, frames=frames)
        return segment, block

    def free(self, held):
        segment, block = held
        block["state"] = "inactive"
        self._merge(segment)
        for action in ("free_requested", "free_completed"):
            self._note(
                action, segment["stream"], addr=block["address"], size=block["requested_size"]
            )

    def empty_cache(self):
        for segment in list(self.segments):
            last, page = (
                segment["blocks"][-1],
                2 * MIB if segment["segment_type"] == "small" else 20 * MIB,
            )
            size = (
                last["size"] // page * page
                if self.expandable
                else last["size"] * (len(segment["blocks"]) == 1)
            )
            if last["state"] == "inactive" and size:
                last["size"] -= size
                action = "segment_unmap" if self.expandable else "segment_free"
                self._note(
                    action, segment["stream"], addr=last["address"] + last["size"], size=size
                )
                segment["blocks"] = [block for block in segment["blocks"] if block["size"]]
                self._merge(segment)
                if not segment["blocks"]:
                    self.segments.remove(segment)

    def fail(self, asked, device_free=0, stream=0):
        self._note("oom", stream, size=asked, device_free=device_free)

    def snapshot(self, skipped=0):
        """The history lacks its first `skipped` entries."""
        traces = [[] for _ in range(self.device)] + [self.trace[skipped:]]
        return {"segments": self.segments, "device_traces": traces}

    def dumps(self, skipped=0, protocol=4):
        return pickle.dumps(self.snapshot(skipped), protocol)
