"""Keeps costly tables and reports beside the run or, if it is read-only, in the user's cache."""

import glob
import os
import re
import secrets
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from tracekit.base.paths import driver_errors_as_os_errors, is_url
from tracekit.base.version import VERSION
from tracekit.store.catalog import StoredRun
from tracekit.store.checksums import Verifier, checksum_of
from tracekit.store.manifest import DERIVED_FOLDER
from tracekit.store.sql import quote
from tracekit.store.views_sql import for_duckdb, path_in_store

TABLE, REPORT = "parquet", "json"
"""These are the suffixes of the two kinds of file."""
_FILE_NAME = re.compile(r"([^.].*)\.([0-9a-f]{16})\.\w+")
_SOURCES = {
    "tracekit": ("advice", "analysis", "base", "columns", "reports", "views"),
    "tracekit.ingest": ("producers",),
    "tracekit.queries": ("",),
}


@cache
def _version_key() -> str:
    """Installs from git share a version number, so the key also has a digest of the code."""
    import xxhash

    digest = xxhash.xxh3_64()
    for package, folders in _SOURCES.items():
        for top in (os.path.join(str(files(package)), folder) for folder in folders):
            for folder, _, names in sorted(os.walk(top)):
                for name in sorted(n for n in names if n.endswith((".py", ".sql", ".toml"))):
                    with open(os.path.join(folder, name), "rb", buffering=0) as source:
                        digest.update(source.read())
    return f"{VERSION}-{digest.hexdigest()}"


def _folders(run: StoredRun) -> tuple[Path, Path]:
    return run.folder / DERIVED_FOLDER, run.cache_folder


def _files(run: StoredRun, suffix: str) -> Iterator[tuple[str, str, Path]]:
    """Yield the name, the checksum and the path of each of this version's files."""
    for folder in reversed(_folders(run)):
        with suppress(OSError), driver_errors_as_os_errors():
            if folder.exists():
                for path in sorted((folder / _version_key()).glob(f"*.{suffix}")):
                    if found := _FILE_NAME.fullmatch(path.name):
                        yield found[1], found[2], path


def saved_files(run: StoredRun, suffix: str = TABLE) -> dict[str, Path]:
    """Return this version's saved files by their names, without reading them."""
    return {name: path for name, _, path in _files(run, suffix)}


def whole_files(
    verifier: Verifier, names: Container[str] | None = None, suffix: str = TABLE
) -> dict[str, Path]:
    """Return the saved files of these names. A damaged one is deleted, to be computed again."""
    found = {}
    for name, checksum, path in _files(verifier.run, suffix):
        if names is None or name in names:
            with suppress(OSError):
                if verifier.is_whole(path, checksum):
                    found[name] = path
                else:
                    path.unlink()
    return found


def _reading(path_sql: str) -> str:
    return f"FROM read_parquet({path_sql}, hive_partitioning = false)"


def file_query(file: Path) -> str:
    return _reading(quote(glob.escape(for_duckdb(file))))


def saved_query(run: StoredRun, file: Path) -> str:
    if file.parent.parent != _folders(run)[0]:
        return file_query(file)
    return _reading(path_in_store("/".join(("runs", *file.parts[-4:]))))  # the store may move


def save(run: StoredRun, name: str, write: Callable[[Path], object], suffix: str = TABLE) -> bool:
    """Have `write` make the file, which appears whole or not at all. Return whether it could."""
    for folder in _folders(run):
        draft = folder / _version_key() / f".{name}.{secrets.token_hex(4)}"
        try:
            if not is_url(draft):
                # A run that has been removed meanwhile must not get its folder back.
                folder.mkdir(exist_ok=True, parents=folder.parent != run.folder)
                draft.parent.mkdir(exist_ok=True)
            with driver_errors_as_os_errors():
                write(draft)
                # With the checksum in the name, two commands that save at once cannot mix them up.
                file = draft.with_name(f"{name}.{checksum_of(draft)}.{suffix}")
                (draft.rename if is_url(draft) else draft.replace)(file)
            return True
        except OSError:
            continue
        finally:
            with suppress(OSError), driver_errors_as_os_errors():
                draft.unlink()
    return False
