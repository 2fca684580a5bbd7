"""Defines the commands. Each turns its arguments into a call of the API, and prints the result."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tracekit.analysis.checking import DAMAGED
from tracekit.api import Run
from tracekit.base.results import Field, ResultTable
from tracekit.base.units import duration, size
from tracekit.base.version import VERSION
from tracekit.cli import comparisons, viewers
from tracekit.cli import options as opt
from tracekit.cli.console import (
    destination,
    diagnostics_once,
    emit,
    progress_bar,
    say,
    standard_output,
)
from tracekit.cli.options import (
    Format,
    chosen_format,
    chosen_run,
    chosen_store,
    only_one,
    row_limit,
)
from tracekit.precompiling import compile_kernels
from tracekit.render import Document
from tracekit.render.cells import harmless
from tracekit.reports.query_table import query_table
from tracekit.runtime.startup import import_meanwhile
from tracekit.views import DEFAULT_VIEW, Selection, check_options, find_view, installed_views

app = typer.Typer(
    help="Turn machine-learning profiles into Parquet tables, and report on them offline.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_QUERY_ROWS = 50
_RUN_FIELDS = (
    Field("name", "Run", "text"),
    Field("latest", "Latest", "text", 3),
    Field("ingested_at", "Ingested", "text", 2),
    Field("ranks", "Ranks", "count"),
    Field("events", "Events", "count"),
    Field("dur_ns", "Length", "ns"),
    Field("size_bytes", "Size", "bytes", 1),
    Field("sources", "Files", "text", 4),
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"tracekit {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    context.obj = store


@app.command()
def ingest(
    context: typer.Context,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH", help="Files, folders, archives, glob patterns or URLs; - is stdin."
        ),
    ],
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="NAME", help="The run's name. Default: from the files."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the run of that name, if there is one.")
    ] = False,
    strict: opt.StrictOption = False,
    step_marker: opt.StepMarkerOption = None,
    sample_rate: opt.SampleRateOption = None,
    rank_from: opt.RankFromOption = None,
    jobs: opt.JobsOption = None,
    memory_limit: opt.MemoryLimitOption = None,
    engine: opt.EngineOption = None,
    ray_address: opt.RayAddressOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """Convert traces into one run of the store."""
    import_meanwhile("llvmlite.binding")  # while the files are hashed
    reading = {
        "strict": strict,
        "step_marker": step_marker,
        "sample_rate": sample_rate,
        "rank_from": rank_from,
        "jobs": jobs,
    }
    made = chosen_run(
        chosen_store(context, store, memory_limit, engine, ray_address),
        paths,
        run,
        replace=replace,
        **reading,
    )._manifest
    ranks = f" on {len(made.ranks):,} ranks" if len(made.ranks) > 1 else ""
    events = f"{made.event_count:,} event{'s' * (made.event_count != 1)}"
    length = f" over {duration(made.dur_ns)}" if made.dur_ns else ""
    with standard_output():
        print(f"{harmless(made.name)}: {events}{ranks}{length}, stored in {size(made.size_bytes)}")


def _write_page(
    run: Run, view: str | None, table: str | None, options: dict[str, Any], output: Path | None
) -> None:
    from tracekit.reports.page import whole_page

    with progress_bar("Writing the page") as on_progress:
        page = whole_page(run._stored, view, options, table, on_progress)
    with destination(output) as file:
        file.write(page.html)
    for failure in page.failures:
        say("error", failure)
    if page.failures:
        raise typer.Exit(1)


@app.command()
@opt.with_view_options
def report(
    context: typer.Context,
    paths: opt.PathsToIngest = None,
    view: opt.ViewOption = None,
    run: opt.RunOption = None,
    rank: Annotated[list[int] | None, typer.Option(metavar="N", help="Only this rank.")] = None,
    step: Annotated[list[int] | None, typer.Option(metavar="N", help="Only this step.")] = None,
    limit: opt.LimitOption = None,
    table: opt.TableOption = None,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    strict: opt.StrictOption = False,
    step_marker: opt.StepMarkerOption = None,
    sample_rate: opt.SampleRateOption = None,
    rank_from: opt.RankFromOption = None,
    jobs: opt.JobsOption = None,
    memory_limit: opt.MemoryLimitOption = None,
    engine: opt.EngineOption = None,
    ray_address: opt.RayAddressOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
    **options: Any,
) -> None:
    """Print a view of a run."""
    named, format = find_view(view or DEFAULT_VIEW), chosen_format(format, output)
    options |= {"rank": only_one(rank, "--rank"), "step": only_one(step, "--step")}
    check_options(named, Selection.of(options))  # before a long ingest
    reading = {"--step-marker": step_marker, "--sample-rate": sample_rate, "--rank-from": rank_from}
    if not paths and (option := next((n for n, v in reading.items() if v is not None), None)):
        raise typer.BadParameter("it applies to an ingest: give the trace", param_hint=option)
    options["limit"] = row_limit(limit, format, named.terminal_rows)
    if paths:
        import_meanwhile("duckdb")  # while the files are hashed
    with diagnostics_once(format, output) as notes:
        chosen = chosen_run(
            chosen_store(context, store, memory_limit, engine, ray_address),
            paths,
            run,
            strict=strict,
            step_marker=step_marker,
            sample_rate=sample_rate,
            rank_from=rank_from,
            jobs=jobs,
        )
        chosen._spare_sources(output)
        if format == Format.html:
            _write_page(chosen, named.name if table else view, table, options, output)
            return
        document = chosen.report(named.name, **options)._document.only(table)
        notes += document.notes
    emit(document, format, output)


app.command()(comparisons.whatif)
app.command()(comparisons.diff)
app.command()(viewers.serve)
app.command()(viewers.export)


@app.command()
def sql(
    context: typer.Context,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="DuckDB SQL.")],
    run: opt.RunOption = None,
    limit: opt.LimitOption = None,
    format: opt.FormatOption = None,
    output: opt.OutputOption = None,
    memory_limit: opt.MemoryLimitOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """Run a query on a run's tables."""
    chosen, format = (
        chosen_store(context, store, memory_limit).run(run),
        chosen_format(format, output),
    )
    chosen._spare_sources(output)
    with chosen._query(query) as result:
        if result is not None:
            table = query_table(result, row_limit(limit, format, _QUERY_ROWS))
            emit(Document([table]), format, output)


@app.command()
def analyse(
    context: typer.Context,
    paths: opt.PathsToIngest = None,
    run: opt.RunOption = None,
    memory_limit: opt.MemoryLimitOption = None,
    engine: opt.EngineOption = None,
    ray_address: opt.RayAddressOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """Compute a run's costly tables, such as the critical path, for DuckDB's shell."""
    chosen = chosen_run(chosen_store(context, store, memory_limit, engine, ray_address), paths, run)
    tables = chosen.analyse()
    with standard_output():
        print(f"{harmless(chosen.name)}: saved {', '.join(tables)}")


@app.command()
def shell(
    context: typer.Context,
    run: opt.RunOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """Open DuckDB's shell on a run's tables."""
    raise typer.Exit(chosen_store(context, store).run(run).shell())


@app.command()
def runs(
    context: typer.Context,
    format: opt.FormatOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """List the runs in the store, the latest last."""
    chosen, format = chosen_store(context, store), format or Format.table
    found = [run._manifest for run in chosen.runs()]
    for_people = format in (Format.table, Format.markdown)
    rows = [
        (
            run.name,
            ("*" if run is found[-1] else "") if for_people else run is found[-1],
            run.ingested_at[:16].replace("T", " ") + " UTC" if for_people else run.ingested_at,
            len(run.ranks),
            run.event_count,
            run.dur_ns,
            run.size_bytes,
            ", ".join(map(os.path.basename, run.sources)) if for_people else run.sources,
        )
        for run in found
    ]
    notes = [] if found else [f"{chosen.path} has no runs. Make one with: tracekit ingest FILE"]
    emit(Document([ResultTable("runs", _RUN_FIELDS, rows)], notes), format)


@app.command()
def check(
    context: typer.Context,
    run: Annotated[
        str | None, typer.Option("--run", metavar="NAME", help="Only this run. Default: all.")
    ] = None,
    format: opt.FormatOption = None,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """Verify the store's files against their checksums, and exit with 1 if any is damaged."""
    found = chosen_store(context, store).check(run)._document
    emit(Document(found.tables, found.notes), format or Format.table)
    raise typer.Exit(int(any(result == DAMAGED for _, result, *_ in found.tables[0].rows)))


@app.command()
def rm(
    context: typer.Context,
    names: opt.RunNames,
    store: opt.StoreOption = None,
    debug: opt.DebugOption = False,
) -> None:
    """Delete runs from the store."""
    chosen_store(context, store).remove(*names)


@app.command("compile")
def compile_all(debug: opt.DebugOption = False) -> None:
    """Compile all kernels now, as for a container's image, so that no later command waits."""
    folder = compile_kernels()
    with standard_output():
        print(f"The compiled kernels are in {harmless(str(folder))}")


@app.command()
def views(format: opt.FormatOption = None, debug: opt.DebugOption = False) -> None:
    """List the views that `report` can print."""
    fields = (Field("name", "View", "text"), Field("description", "Shows", "text"))
    rows = [(view.name, view.description) for view in installed_views().values()]
    emit(Document([ResultTable("views", fields, rows)]), format or Format.table)


@app.command()
def formats(format: opt.FormatOption = None, debug: opt.DebugOption = False) -> None:
    """List the formats that `ingest` reads."""
    from tracekit.loading.readers import installed_readers

    fields = (Field("name", "Reader", "text"), Field("description", "Reads", "text"))
    rows = sorted((one.format, one.description) for one in installed_readers() if one.description)
    note = (
        "A file may be compressed with gzip or zstd, lie in a folder or in a tar or zip archive, "
        "or come from standard input as -."
    )
    emit(Document([ResultTable("formats", fields, rows)], [note]), format or Format.table)
