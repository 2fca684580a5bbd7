"""Writes protobufs by hand: XPlanes, and TensorFlow 1's messages."""

import struct


def varint(value):
    value, out = value % 2**64, bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def message(**fields):
    """`message(_1="a", _4=[b"..."])`, in the order given."""
    return b"".join(field(int(number[1:]), value) for number, value in fields.items())


def xevent(name, start_us, dur_us, /, **stats):
    """`name` is a text, or (long name, display name, the stats of its metadata)."""
    return name, round(start_us * 10**6), round(dur_us * 10**6), stats


def plane(name, lines, /, **own_stats):
    """`lines` maps each line's name to its events."""
    stat_ids, metadata = {}, {}

    def stat(key, value):
        number = 2 if isinstance(value, float) else 4 if isinstance(value, int) else 5
        number = 3 if number == 4 and value >= 2**63 else number
        return message(_1=stat_ids.setdefault(key, len(stat_ids) + 1)) + field(number, value)

    def event(name, offset, duration, stats):
        long_name, shown, shared = (name, "", {}) if isinstance(name, str | bytes) else name
        described = message(_2=long_name, _4=shown, _5=[stat(*pair) for pair in shared.items()])
        number = metadata.setdefault(described, len(metadata) + 1)
        return message(_1=number, _2=offset, _3=duration, _4=[stat(*p) for p in stats.items()])

    written = [
        message(_1=number, _2=line, _4=[event(*e) for e in events])
        for number, (line, events) in enumerate(lines.items(), 1)
    ]
    own = [stat(*pair) for pair in own_stats.items()]
    return message(
        _2=name,
        _3=written,
        _4=[message(_1=number, _2=described) for described, number in metadata.items()],
        _5=[message(_1=number, _2=message(_2=key)) for key, number in stat_ids.items()],
        _6=own,
    )


def xspace(*planes, host="host0"):
    return message(_1=list(planes), _4=host)


def node_stats(name, start_us, dur_us, label="", **more):
    return message(_1=name, _2=10**15 + start_us, _4=dur_us, _5=dur_us + 1, _8=label, **more)


def run_metadata(devices):
    listings = [message(_1=device, _2=nodes) for device, nodes in devices.items()]
    return message(_1=message(_1=listings))
