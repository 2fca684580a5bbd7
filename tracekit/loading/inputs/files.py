"""Turns the paths, folders, patterns and archives that a user gives into files with readers."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash

from tracekit.base.diagnostics import Diagnostic, Findings
from tracekit.base.errors import InputError, Unreadable
from tracekit.base.paths import IN_ARCHIVE, outermost_file, remove_tree
from tracekit.loading.inputs import archives
from tracekit.loading.inputs.names import Named, named_in, shared_start
from tracekit.loading.inputs.refusals import SEE_FORMATS, RefusalError, explain, refusing
from tracekit.loading.inputs.staging import STANDARD_INPUT, Staging
from tracekit.loading.inputs.staging import printable as printable
from tracekit.loading.inputs.streams import expansion
from tracekit.loading.readers import Reader, installed_readers

_SUFFIXES = re.compile(
    r"(\.(pt|trace|timeline|xplane|pb|pbtxt|pickle|pkl|prof|pstats|speedscope|sqlite|db|nsys-rep"
    r"|qdrep|nvvp|nvprof|pftrace|perfetto-trace|csv|json|jsonl|ndjson|txt|gz|gzip|zst|zstd))+$",
    re.I,
)
_MOST_NESTED, _MOST_LISTED = 3, 10


@dataclass(frozen=True)
class Source:
    path: Path
    reader: Reader
    size_bytes: int
    plain_bytes: int  # an estimate, if it is compressed
    digest: str
    label: str  # as the user knows it, which for a temporary copy is not its path
    url: str | None = None
    """This is set for a file in object storage. `path` then holds only its first bytes."""

    @property
    def named(self) -> Named:
        return named_in(self.path.name)


def _source(path: Path, reader: Reader, label: str) -> Source:
    digest, block, size = xxhash.xxh3_128(), memoryview(bytearray(1 << 18)), 0
    for part in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        with part.open("rb", buffering=0) as file:
            while count := file.readinto(block):
                digest.update(block[:count])
                size += count
    return Source(path, reader, size, int(size * expansion(path)), digest.hexdigest(), label)


def _reader_of(path: Path) -> Reader | None:
    readers = (reader for reader in installed_readers() if reader.takes_folders == path.is_dir())
    return next((reader for reader in readers if reader.recognises(path)), None)


def _examine(path: Path, label: str) -> Source:
    with refusing("skipped_file"):
        mode = path.stat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            advice = "Save the trace to a file first, or pipe it in and give - as the path."
            raise RefusalError("skipped_file", "it is a pipe or a device, not a file", advice)
        if reader := _reader_of(path):
            return _source(path, reader, label)
        raise explain(path)


def _files_under(folder: Path, store: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{printable(error.filename)}: {error.strerror}. Check its permissions.")

    seen = {store}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(Path(parent).resolve())
        if _reader_of(Path(parent)):
            folders.clear()
            yield Path(parent)
            continue
        inside = (name for name in folders if Path(parent, name).resolve() not in seen)
        folders[:] = sorted(
            (name for name in inside if not name.startswith(".")), key=natural_order
        )
        yield from (
            Path(parent, n) for n in sorted(files, key=natural_order) if not n.startswith(".")
        )


def natural_order(name: str) -> list[str]:
    """Return a sort key that puts step2 before step10."""
    return [piece.zfill(30) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _gather(given: Path, store: Path) -> list[Path] | None:
    """Return the files in a folder or a pattern, or None for the path of one file."""
    if os.path.isdir(given):
        return list(_files_under(given, store))
    if os.path.lexists(given) or not re.search(r"[*?[]", str(given)):
        return None
    matches = [
        Path(match) for match in sorted(glob.glob(str(given), recursive=True), key=natural_order)
    ]
    if not matches:
        raise InputError(f"{printable(given)}: no file matches this pattern")
    return [file for m in matches for file in (_files_under(m, store) if m.is_dir() else [m])]


def _innermost(folder: Path) -> Path:
    """Return the folder that was packed. Those above it, which may be hidden, hold nothing else."""
    while len(inside := list(folder.iterdir())) == 1 and inside[0].is_dir():
        folder = inside[0]
    return folder


class Search:
    """Finds the traces among what a user gives, and keeps notes on the other files."""

    def __init__(self, store: Path, staging: Staging) -> None:
        self._store, self._staging = Path(str(store)).resolve(), staging
        self.skipped: list[Diagnostic] = []
        self._causes: list[str] = []

    def _skip(self, label: str, code: str, cause: str) -> None:
        findings, cause = Findings(), self._staging.label(cause)
        findings.add(code, detail=cause)
        self.skipped += findings.rows(label)
        self._causes.append(f"{label}: {cause}")

    def _in_archive(self, path: Path, outer: tuple[archives.Allowance, ...]) -> list[Source]:
        if len(outer) == _MOST_NESTED:
            raise Unreadable(f"it lies within {_MOST_NESTED} other archives; unpack those first")
        label, findings = self._staging.label(path), Findings()
        allowance = outer[0] if outer else archives.Allowance.of(path)
        folder = self._staging.folder(label + IN_ARCHIVE)

        def skip(name: str, code: str, cause: str) -> None:
            self._skip(label + IN_ARCHIVE + printable(name), code, cause)

        archives.unpack(path, folder, allowance, findings, skip)
        self.skipped += (damage := findings.rows(label))
        self._causes += [f"{label}: {row.message}" for row in damage]
        members = list(_files_under(_innermost(folder), self._store))
        found = self._among(members, (*outer, allowance))
        if not outer:  # compressed members would multiply the archive's own ratio
            allowance.spend(sum(source.plain_bytes - source.size_bytes for source in found))
        if not found:  # it may be a data set, and the next archive needs the room
            remove_tree(folder)
        return found

    def _in_file(
        self, path: Path, is_named: bool, outer: tuple[archives.Allowance, ...]
    ) -> list[Source]:
        # Many other formats are zip files too, so within a folder the name must say so as well.
        with refusing("unreadable_file"):
            may_be = path.is_file() and (is_named or archives.SUFFIX.search(path.name))
            if may_be and archives.is_archive(path):
                return self._in_archive(path, outer)
        return [_examine(path, self._staging.label(path))]

    def _among(self, paths: list[Path], outer: tuple[archives.Allowance, ...]) -> list[Source]:
        found = []
        for path in dict.fromkeys(paths):
            try:
                found += self._in_file(path, False, outer)
            except RefusalError as refusal:
                self._skip(self._staging.label(path), refusal.code, refusal.cause)
        return found

    def traces_in(self, given: Path) -> list[Source]:
        """Return the traces of one argument, which must have some."""
        given = self._staging.standard_input() if given is STANDARD_INPUT else given
        self._causes, label = [], self._staging.label(given)
        try:
            gathered = _gather(given, self._store)
            found = (
                self._in_file(given, True, ()) if gathered is None else self._among(gathered, ())
            )
        except RefusalError as refusal:
            raise InputError(f"{label}: {refusal}") from refusal
        if not found:
            listing = "".join(f"\n  {cause}" for cause in self._causes[:_MOST_LISTED])
            if len(self._causes) > _MOST_LISTED:
                listing += f"\n  and {len(self._causes) - _MOST_LISTED:,} more"
            raise InputError(f"{label}: holds no trace.\n{SEE_FORMATS}{listing}")
        return found

    def without_copies(self, found: Sequence[Source]) -> list[Source]:
        """Return each file once, and none that was converted or packed from another of them."""
        sources: dict[Path, Source] = {}
        for source in found:
            sources.setdefault(source.path.resolve(), source)
        for source in list(sources.values()):
            for path in source.reader.converted_to(source.path):
                if copy := sources.pop(path.resolve(), None):
                    used = f"{printable(source.path.name)} is used"
                    self._skip(copy.label, "duplicate_recording", used)
        # People unpack an archive where it lies.
        loose = {(s.path.name, s.digest): s for s in sources.values() if IN_ARCHIVE not in s.label}
        kept = []
        for source in sources.values():
            if IN_ARCHIVE in source.label and (
                twin := loose.get((source.path.name, source.digest))
            ):
                self._skip(source.label, "duplicate_recording", f"{twin.label} is used")
            else:
                kept.append(source)
        return kept


def default_run_name(paths: Sequence[Path], sources: Sequence[Source]) -> str:
    """Return the name of the file, folder or archive or, for several, what their names share."""
    if len(paths) == 1 and paths[0] is not STANDARD_INPUT and paths[0].is_dir():
        return printable(Path(str(paths[0])).resolve().name) or "run"
    # A label is UTF-8, whatever the locale's encoding of paths is.
    files = [Path(os.fsdecode(outermost_file(source.label).encode())) for source in sources]
    stems = [_SUFFIXES.sub("", archives.SUFFIX.sub("", file.name)) for file in files]
    shared = shared_start(stems)
    if len(set(stems)) > 1:
        shared = re.sub(r"(?i)[-_. ]*(rank|worker|step)?[-_. ]*\d*$", "", shared)
    folder = files[0].resolve().parent.name
    return printable(shared if len(shared) > 2 or shared in stems else folder) or "run"
