"""Compares a run's files with their checksums, and remembers which were whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import xxhash

from tracekit.base.paths import driver_errors_as_os_errors, filesystem, is_url, key_of
from tracekit.store.catalog import StoredRun

# To read a smaller run from a disk takes a millisecond or two, so it is verified every time.
REMEMBERED_ABOVE_BYTES = 8 << 20


def checksum_of(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with driver_errors_as_os_errors(), path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _states(folder: Path, names: Iterable[str]) -> dict[str, object]:
    """Return, for each of these files that exists, a value that any write to it changes."""
    found: dict[str, object] = {}
    if is_url(folder):
        with suppress(FileNotFoundError), driver_errors_as_os_errors():
            for facts in filesystem(folder).ls(key_of(folder), detail=True):
                found[facts["name"].rpartition("/")[2]] = sorted(facts.items())
        return found
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError):
            facts = os.stat(f"{folder}/{name}")
            # A sync tool restores the time of modification, but cannot set that of the last change.
            found[name] = facts.st_size, facts.st_ino, facts.st_mtime_ns, facts.st_ctime_ns
    return found


class Verifier:
    """Verifies a file when it is first read after any change to it."""

    def __init__(self, run: StoredRun) -> None:
        self.run, self._seen = run, set[Path | tuple[str, str]]()
        self._remembers = is_url(run.folder) or run.manifest.size_bytes > REMEMBERED_ABOVE_BYTES

    @cached_property
    def _memory(self) -> Path:
        return self.run.cache_folder / "verified"

    @cached_property
    def _verified(self) -> set[bytes]:
        with suppress(OSError):
            return set(self._memory.read_bytes().split())
        return set()

    def forget(self) -> None:
        """Have every file verified again, as a disk's decay changes no file's time."""
        with suppress(OSError):
            self._memory.unlink()
        self._verified.clear()

    def faults(self, table: str, names: Iterable[str] = ()) -> Iterator[str]:
        """Say what is wrong with the table's files of these names, or with no names, with any."""
        checksums = self.run.manifest.parts.get(table, {})
        if names := [name for name in names or checksums if (table, name) not in self._seen]:
            wanted = {name: checksums[name] for name in names}
            for name, fault in self._compare(self.run.folder / table, wanted).items():
                yield f"{table}/{name} {fault}"
                del wanted[name]
            self._seen.update((table, name) for name in wanted)

    def files_read(self) -> dict[str, list[str]]:
        """Return the names of the stored files that have been verified, by table."""
        found: dict[str, list[str]] = {}
        for table, name in sorted(seen for seen in self._seen if isinstance(seen, tuple)):
            found.setdefault(table, []).append(name)
        return found

    def all_faults(self) -> Iterator[str]:
        yield from self.shortfall()
        for table in self.run.manifest.parts:
            yield from self.faults(table)
        if not (run := self.run.manifest).has_checksums:
            files = (self.run.folder / table / n for table in run.parts for n in run.parts[table])
            with suppress(FileNotFoundError):  # which `faults` has told
                if (size := sum(file.stat().st_size for file in files)) != run.size_bytes:
                    yield f"its files have {size:,} bytes, and had {run.size_bytes:,}"

    def shortfall(self) -> Iterator[str]:
        """Say whether a run of the first release, whose manifest only counts files, lacks any."""
        run = self.run.manifest
        if (count := sum(map(len, run.parts.values()))) < run.part_count:
            yield f"it has {count:,} of its {run.part_count:,} files"

    def is_whole(self, file: Path, checksum: str) -> bool:
        """Return whether a file that is not in the manifest has this checksum."""
        if file not in self._seen and not self._compare(file.parent, {file.name: checksum}):
            self._seen.add(file)
        return file in self._seen

    def _compare(self, folder: Path, checksums: dict[str, str | None]) -> dict[str, str]:
        states, faults, stamps = _states(folder, checksums), {}, []
        for name, checksum in checksums.items():
            if name not in states:
                faults[name] = "is missing"
                continue
            stamp = xxhash.xxh3_64_hexdigest(ascii((checksum, states[name])).encode()).encode()
            if checksum is None or (self._remembers and stamp in self._verified):
                continue
            try:
                if checksum_of(folder / name) == checksum:
                    stamps.append(stamp)
                else:
                    faults[name] = "has changed since it was written"
            except FileNotFoundError:
                faults[name] = "is missing"
        if stamps and self._remembers:
            with suppress(OSError):  # then they are verified again next time
                self._memory.parent.mkdir(parents=True, exist_ok=True)
                with self._memory.open("ab", buffering=0) as file:
                    file.write(b"\n".join([*stamps, b""]))
        return faults
