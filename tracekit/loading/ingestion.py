"""Runs one ingest, which reuses the run that already holds its files, or makes a new one."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import xxhash

from tracekit.base.diagnostics import Diagnostic, refuse_damage, summarise
from tracekit.base.errors import StoreError, UsageError
from tracekit.base.machine import usable_cores
from tracekit.base.version import VERSION
from tracekit.loading.inputs.files import Source, default_run_name
from tracekit.loading.inputs.remote import all_sources
from tracekit.loading.readers import NameRules
from tracekit.runtime.memory_limit import limited
from tracekit.store.catalog import Catalog, StoredRun
from tracekit.store.checksums import Verifier
from tracekit.store.manifest import Manifest
from tracekit.store.session import StoreSession

_Stored = tuple[Manifest, list[Diagnostic]]
_log = logging.getLogger("tracekit")


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    name: str | None
    replace: bool
    strict: bool
    step_marker: str | None
    sample_rate: float | None
    jobs: int | None
    on_progress: Callable[[float], None]
    names: NameRules
    rank_from: str | None = None
    extends: Manifest | None = None
    """The new run has the rows of this one too, and takes its place."""


def _step_pattern(request: Request) -> re.Pattern[str] | None:
    try:
        return None if request.step_marker is None else re.compile(request.step_marker)
    except re.error as error:
        raise UsageError(f"--step-marker is not a regular expression: {error}") from error


def _check(request: Request) -> None:
    if not request.paths:
        raise UsageError("name at least one file or folder to ingest")
    if request.name is not None and not (request.name.strip() and request.name.isprintable()):
        raise UsageError(f"a run's name must be printable text, not {request.name!r}")
    if request.sample_rate is not None and not 0.001 <= request.sample_rate <= 1e9:
        raise UsageError(f"--sample-rate must be samples a second, not {request.sample_rate}")
    if request.rank_from not in (None, "pid"):
        raise UsageError(f"--rank-from takes pid, not {request.rank_from!r}")
    if request.jobs is not None and request.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {request.jobs}")


def _content_key(sources: Sequence[Source], skipped: list[Diagnostic], request: Request) -> str:
    files = sorted(f"{source.digest}:{source.named}" for source in sources)
    # The stored run would not say that a file has been lost since.
    files += sorted(Path(str(row.source)).name for row in skipped if row.severity != "info")
    options = [VERSION, request.step_marker, request.sample_rate and float(request.sample_rate)]
    options += [request.rank_from] if request.rank_from else []
    options += [request.extends.content_key] if request.extends else []
    formulas = request.names.costs.identity
    return xxhash.xxh3_128_hexdigest(json.dumps([*options, files, *formulas]).encode())


def _twin(catalog: Catalog, key: str, request: Request) -> Manifest | None:
    for run in reversed([] if request.replace else catalog.all_manifests()):
        if run.content_key == key and request.name in (None, run.name, run.requested_name):
            return run
    return None


def _is_whole(run: StoredRun) -> bool:
    with suppress(OSError):
        return not any(Verifier(run).all_faults())
    return False


def _reuse(catalog: Catalog, run: Manifest, request: Request) -> _Stored | None:
    """Make a stored run the latest, and return it, or None if it has been removed meanwhile."""
    with StoreSession.open(StoredRun(catalog, run)) as session:
        diagnostics = session.diagnostics()
    if request.strict:
        refuse_damage(diagnostics)
    if [run] != catalog.runs()[-1:]:
        with suppress(StoreError), catalog.locked():  # a read-only store can still be reported on
            if not catalog.holds(run):
                return None
            run = catalog.make_latest(run)
    _log.info("these files are already stored, as the run %s", run.name)
    return run, diagnostics


def _build(
    catalog: Catalog, sources: list[Source], skipped: list[Diagnostic], key: str, request: Request
) -> _Stored:
    from tracekit.loading.appending import Earlier
    from tracekit.loading.pipeline import Pipeline
    from tracekit.loading.tasks import Settings
    from tracekit.store.parquet import RunFiles
    from tracekit.store.pending import pending_run

    name = request.name or re.sub(r"[\x00-\x1f\x7f]", "_", default_run_name(request.paths, sources))
    jobs, marker = request.jobs or usable_cores(), _step_pattern(request)
    settings = Settings(
        request.strict, marker, request.sample_rate, catalog.memory_limit, jobs, request.names
    )
    settings = replace(settings, pids_are_ranks=request.rank_from == "pid")
    with limited(catalog.memory_limit), ExitStack() as stack:
        pipeline = Pipeline(sources, settings, catalog.cluster, request.on_progress)
        if is_simple := len(sources) == 1 and not catalog.cluster:
            pipeline.read(None)  # so a file that is refused does not even create the store
        if catalog.cluster:
            stack.enter_context(catalog.cluster.connected())
        # Checkpoints depend on the files' order, and hold their names.
        whole = json.dumps([key, request.strict, [(s.label, s.digest) for s in sources]])
        resume_key = xxhash.xxh3_128_hexdigest(whole.encode())
        pending = stack.enter_context(pending_run(catalog, name, resume_key, request.replace))
        stack.callback(pipeline.close)
        if not is_simple:
            if pending.is_resumed:
                _log.info("going on from where an earlier ingest of these files stopped")
            pipeline.read(pending.scratch)
        earlier = Earlier.read(StoredRun(catalog, request.extends)) if request.extends else None
        outcome = pipeline.write(RunFiles(pending.folder, pending.name), skipped, earlier)
        labels = request.extends.sources if request.extends else []
        manifest = Manifest(
            id=pending.folder.name,
            name=pending.name,
            requested_name=name,
            content_key=key,
            sequence=0,
            ingested_at=datetime.now(UTC).isoformat(timespec="seconds"),
            tracekit_version=VERSION,
            sources=labels + [source.label for source in sources],
            ranks=outcome.ranks,
            event_count=outcome.event_count,
            dur_ns=outcome.dur_ns,
            size_bytes=outcome.size_bytes,
            part_count=sum(map(len, outcome.parts.values())),
            parts=outcome.parts,
        )
        with catalog.locked():
            # Another process may have stored the same files meanwhile.
            twin, names = _twin(catalog, key, request), [r.name for r in catalog.all_manifests()]
            if manifest.name in names and not (twin or request.replace):
                raise StoreError(f"another ingest took the name {manifest.name!r}. Ingest again.")
            manifest = catalog.make_latest(twin or manifest)
    return manifest, outcome.diagnostics


def ingest(catalog: Catalog, request: Request) -> tuple[Manifest, list[str]]:
    """Store the files. Return the run, and the files' names as this request gave them."""
    _check(request)
    _step_pattern(request)
    with all_sources(request.paths, catalog.root) as (sources, skipped):
        if request.strict:
            refuse_damage(skipped)
        key = _content_key(sources, skipped, request)
        if (twin := _twin(catalog, key, request)) and not _is_whole(StoredRun(catalog, twin)):
            if catalog.holds(twin):  # else it has just gone, and its name may be another's
                damaged = "the run %s, which holds these files, is damaged, so it is made again"
                _log.warning(damaged, twin.name)
                request = replace(request, name=twin.name, replace=True)
            twin = None
        reused = _reuse(catalog, twin, request) if twin else None
        run, diagnostics = reused or _build(catalog, sources, skipped, key, request)
    if request.name not in (None, run.name):
        _log.warning(
            "the name %s is taken, so this run is %s. With --replace it would take the name.",
            request.name,
            run.name,
        )
    for severity, line in summarise(diagnostics):
        level = logging.INFO if severity == "info" else logging.WARNING
        _log.log(level, "%s", line, extra={"is_diagnostic": True})
    return run, [source.label for source in sources]


def append(catalog: Catalog, request: Request, done: Sequence[Path]) -> tuple[Manifest, list[str]]:
    """Add the files to the run of that name, if it holds just the files in `done`.

    Otherwise, or if they do not follow what it has, it is made again from all of them.
    """
    from tracekit.loading.appending import CannotAppendError

    held = sorted(map(str, done))
    for run in (run for run in catalog.runs() if run.name == request.name):
        if sorted(run.sources) == held and run.tracekit_version == VERSION:
            with suppress(CannotAppendError):
                return ingest(catalog, replace(request, extends=run))
    return ingest(catalog, replace(request, paths=[*done, *request.paths]))
