"""`--view overview` shows where a step's time goes, what limits it, and what to try."""

import dataclasses
from collections import defaultdict

from tracekit.advice.advice import Advice, first_to_fix
from tracekit.advice.memory import memory_advice, used_allocators
from tracekit.analysis import health
from tracekit.analysis.costs.top_ops import top_ops
from tracekit.analysis.devices.busy import busy_devices, busy_share
from tracekit.analysis.devices.kernels import define_kernels
from tracekit.analysis.efficiency.rates import device_peaks
from tracekit.analysis.efficiency.utilisation import Utilisation
from tracekit.analysis.memory.allocators import focus_on
from tracekit.analysis.memory.live import BEFORE, group_blocks, live_blocks
from tracekit.analysis.replay.doubts import profiler_notes, unexplained_notes
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.analysis.steps.focus import Focus
from tracekit.analysis.steps.times import (
    ACTIVITY_COLUMNS,
    WHOLE_MARKER,
    WHOLE_STEP,
    Steps,
    has_only_snapshots,
    means_of,
)
from tracekit.base.results import FOR_PROGRAMS, Chart, Field, Finder, ResultTable
from tracekit.base.units import duration, size
from tracekit.store.sql import Row
from tracekit.views.critical_path import UNPROFILED
from tracekit.views.layout.columns import main_table
from tracekit.views.layout.tables import table_of
from tracekit.views.recommendations import recommendations_table
from tracekit.views.steps import ACTIVITY_FIELDS, phases_table
from tracekit.views.view import Result, View

_PRECISIONS = (
    Field("compute_16_bit_share", "Device compute in 16 bits", "share"),
    Field("compute_32_bit_share", "32 bits", "share"),
    Field("compute_other_share", "other or unknown", "share"),
)
_UTILISATION = (
    Field("mfu", "MFU", "share"),
    Field("mfu_counted_share", "Products counted", "share"),
    Field("hfu", "With recomputation", "share"),
    Field("memory_bandwidth_share", "Memory bandwidth used", "share"),
    Field("tokens_per_second", "Tokens/s", "amount"),
)
_SUMMARY = (
    Field("phase", "Phase", "text"),
    Field("step_ns", "Typical step", "ns"),
    Field("step_stddev_ns", "Std dev", "ns"),
    Field("typical_steps", "Typical steps", "count"),
    Field("steps", "All steps", "count"),
    Field("bound_by", "Limited by", "text"),
    Field("device_busy_share", "Device busy", "share"),
    Field("device_ns", "Launched on device", "ns", FOR_PROGRAMS),
    *(field._replace(priority=FOR_PROGRAMS) for field in _PRECISIONS),
    Field("mean_step_ns", "Mean with stalls and recompiles", "ns"),
    Field("unexplained_share", "Path unexplained", "share", FOR_PROGRAMS),
    *UNPROFILED,
    *(field._replace(priority=FOR_PROGRAMS) for field in _UTILISATION),
    Field("bound_by_share", "Its share of the path", "share", FOR_PROGRAMS),
)
_ENVIRONMENT = (
    Field("framework", "Recorded by", "text"),
    Field("hosts", "Hosts", "count"),
    Field("ranks", "Ranks", "count"),
    Field("device_type", "Device", "text"),
    Field("devices", "Devices", "count"),
    Field("capture", "Capture", "text"),
    Field("layout", "Layout", "text"),
)
_BREAKDOWN = (
    Field("activity", "Activity", "text"),
    Field("mean_ns", "Per step", "ns"),
    Field("share", "Share", "share"),
    Field("stddev_ns", "Std dev", "ns", FOR_PROGRAMS),
)
_GRAPH = (
    Field("step", "Step", "number"),
    Field("status", "Status", "text"),
    Field("dur_ns", "Marked on the host", "ns", FOR_PROGRAMS),
    *ACTIVITY_FIELDS,
    Field("step_ns", "Time", "ns"),
)
_VERDICT = (Field("text", "Verdict", "text"),)
_HEALTH = tuple(Field(name, name, "text", FOR_PROGRAMS) for name in ("code", "problem", "spoils"))
_TOP_OPS = (
    Field("name", "Top op", "name"),
    Field("category", "Category", "text", 2),
    Field("time_ns", "Time", "ns"),
    Field("share", "Share", "share"),
    Field("cumulative_share", "Cumul.", "share", 1),
    Field("side", "On", "text", FOR_PROGRAMS),
)
_PEAK = (
    Field("device", "Memory of", "text"),
    Field("peak_bytes", "Peak in use", "bytes"),
    Field("peak_reserved_bytes", "Most reserved", "bytes"),
    Field("capacity_bytes", "Capacity", "bytes"),
)
_SITES = (
    Field("name", "Live at the peak", "name"),
    Field("allocated_bytes", "Allocated", "bytes"),
    Field("share", "Share", "share"),
    Field("count", "Blocks", "count"),
)
_SNAPSHOT = "A record of memory does not time any work. See --view memory and --view fragmentation."
_MIXED = "These files are of different jobs. Ingest them apart, as the note below says."
_AT_THE_END, _MOST_SITES = "", 5
_ENVIRONMENT_QUERY = """SELECT
    string_agg(DISTINCT producer, ', ' ORDER BY producer) AS framework,
    nullif(count(DISTINCT host), 0) AS hosts, count(DISTINCT rank) AS ranks,
    (SELECT nullif(count(DISTINCT (rank, device)), 0) FROM tracks WHERE device IS NOT NULL)
        AS devices,
    (SELECT string_agg(DISTINCT name, ', ' ORDER BY name) FROM devices) AS device_type
    FROM sources"""


@dataclasses.dataclass
class _Found:
    """Holds the parts of the page that depend on what the run has."""

    layout: str | None = None
    opening: list[str] = dataclasses.field(default_factory=list)
    summary: list[Row] = dataclasses.field(default_factory=list)
    advice: list[Advice] = dataclasses.field(default_factory=list)
    flaws: list[Row] = dataclasses.field(default_factory=list)
    top_ops: list[Row] = dataclasses.field(default_factory=list)
    peak: list[Row] = dataclasses.field(default_factory=list)
    sites: list[Row] = dataclasses.field(default_factory=list)
    notes: defaultdict[str, list[str]] = dataclasses.field(
        default_factory=lambda: defaultdict(list)
    )
    """These are the notes, by the table that they stand beside."""


def _utilisation(focus: Focus, selection: Selection) -> tuple[Row, list[str]]:
    peaks, notes = device_peaks(focus.steps.session, selection)
    ranks = focus.ranks if selection.rank is None else [selection.rank]
    use = Utilisation(focus.steps, ranks, focus.devices, peaks, selection)
    figures = use.figures()
    is_wanted = figures["mfu"] or selection.model_flops
    return figures, (notes if is_wanted else []) + use.notes + use.why_no_mfu()


def _describe_steps(steps: Steps, selection: Selection) -> _Found:
    from tracekit.advice.verdict import diagnose  # here, because it brings numpy

    session, found = steps.session, _Found()
    with (focus := Focus(steps)).narrowed():
        define_kernels(session, focus.selection)
        summary = steps.summary | session.query("FROM precision_shares")[0]
        summary |= {name: steps.facts[name] for name in ("steps", "device_ns")}
        found.flaws = list(health.step_flaws(steps, focus.selection))
        if steps.step is None:
            found.notes["summary"] = health.work_in_no_step(session, focus.rank)
        found.top_ops = top_ops(session, focus.selection, selection.limit)
        figures, found.notes["utilisation"] = _utilisation(focus, selection)
        summary |= {"device_busy_share": busy_share(focus.devices)} | focus.verdict()
        summary |= focus.unprofiled() | figures
        devices = busy_devices(session, focus.rank)
        found.opening, found.advice = diagnose(focus, summary)
    found.summary, found.layout = [summary], focus.shape.layout
    found.notes["summary"] += profiler_notes(summary["step_ns"], summary["bound_by"], summary)
    found.notes["recommendations"] = unexplained_notes(summary)
    found.notes[_AT_THE_END] = focus.notes()
    if devices > 1:
        found.notes["top_ops"] = [f"These times are sums over the {devices} devices of the rank."]
    return found


def _describe_totals(session: Session, selection: Selection) -> _Found:
    define_kernels(session, own := Selection(selection.rank))
    return _Found(top_ops=top_ops(session, own, selection.limit))


def _describe_snapshot(session: Session, selection: Selection, allocators: list[Row]) -> _Found:
    found = _Found(peak=allocators[:1])
    found.notes[_AT_THE_END] = [_SNAPSHOT]
    for allocator in found.peak:
        blocks = live_blocks(session, focus_on(session, selection, allocator, "peak"), False)
        found.sites = group_blocks(blocks, "site")[:_MOST_SITES]
        said = f"At its peak, {allocator['device']} has {size(allocator['peak_bytes'])} in use."
        if not (allocator["allocations"] or allocator["frees"]):
            said = (
                f"{allocator['device']} has {size(allocator['peak_bytes'])} in use, and no history "
                "that would show its peak."
            )
        found.opening = [said] + [
            f"The largest part, {site['share']:.0%}, is "
            f"{'from before the recording' if site['name'] == BEFORE else site['name']}."
            for site in found.sites[:1]
        ]
    return found


def _summary_table(rows: list[Row], selection: Selection) -> ResultTable:
    """Return the summary, in which the mean step is shown only if it differs from the typical."""
    is_same = all(row["mean_step_ns"] == row["step_ns"] for row in rows)
    fields = [
        field._replace(priority=FOR_PROGRAMS) if is_same and field.name == "mean_step_ns" else field
        for field in _SUMMARY
    ]
    return main_table("summary", fields, rows, selection, layout="line")


def _utilisation_table(rows: list[Row]) -> ResultTable:
    """Return the summary's figures of efficiency. Memory bandwidth is what limits decoding."""
    decodes = any(row["phase"] in ("decode", "verify") for row in rows)
    fields = [
        field._replace(priority=FOR_PROGRAMS)
        if field.name == "memory_bandwidth_share" and not decodes
        else field
        for field in _UTILISATION
    ]
    return table_of("utilisation", fields, rows, layout="line")


def _breakdown_table(steps: Steps) -> ResultTable:
    rows = steps.activity_rows(steps.typical)
    rows = [r for r in rows if r["mean_ns"] and r["activity"] not in (WHOLE_STEP, WHOLE_MARKER)]
    title = ""
    if steps and steps.is_unlike_its_marker and steps.facts["marker_ns"] > steps.summary["step_ns"]:
        title = f"The {duration(steps.facts['marker_ns'])} that the host marks as the step"
    return table_of("breakdown", _BREAKDOWN, rows, title=title, chart=Chart("bars", ("share",)))


def _top_ops_table(rows: list[Row], has_steps: bool) -> ResultTable:
    side = rows[0]["side"] if rows else "host"
    labels = {"name": f"Top {side} ops", "time_ns": "Per step" if has_steps else "In total"}
    fields = [field._replace(label=labels.get(field.name, field.label)) for field in _TOP_OPS]
    return table_of("top_ops", fields, rows, finder=Finder("op"))


def _step_times_table(steps: Steps) -> ResultTable:
    rows = steps.session.query(
        f"""SELECT step, arg_min(status, rank) AS status,
            {means_of(("step_ns", "dur_ns", *ACTIVITY_COLUMNS))}
        FROM {steps.every} GROUP BY step QUALIFY count(*) OVER () > 1
        ORDER BY min(start_ns), step"""
    )
    times = [duration(pick(row["step_ns"] for row in rows)) for pick in (min, max) if rows]
    title, chart = f"Step times, {' to '.join(times)}", Chart("series", ACTIVITY_COLUMNS)
    plots = []
    if steps and steps.has_unlike_markers:  # the activities do not add up to the steps' times
        plots = [chart._replace(title="The time that is marked on the host, by activity")]
        chart = Chart("series", ("step_ns",))
    return table_of(
        "step_times",
        _GRAPH,
        rows,
        title=title,
        chart=chart,
        plots=plots,
        finder=Finder("step", ("step",)),
    )


def _build(session: Session, selection: Selection) -> Result:
    (environment,), steps = session.query(_ENVIRONMENT_QUERY), Steps(session, selection)
    is_snapshot = not steps and has_only_snapshots(session)
    allocators = used_allocators(session, selection)
    if is_snapshot:
        found = _describe_snapshot(session, selection, allocators)
    else:
        found = _describe_steps(steps, selection) if steps else _describe_totals(session, selection)
    # A job that fails comes before a slow one, and a slow one before one that wastes memory.
    advice = found.advice + memory_advice(session, selection, allocators)
    advice.sort(key=lambda one: one.rule != "out_of_memory")
    if advice and advice[:1] != found.advice[:1]:
        found.opening = [*found.opening[:1], first_to_fix(advice[0])]
    flaws = health.diagnosed_flaws(session, selection.rank) + found.flaws
    if any(row["code"] == "mixed_jobs" for row in flaws):
        found.opening, advice = [_MIXED], []
    environment["capture"] = "flawed, see the notes" if flaws else "no flaw found"
    environment["layout"] = found.layout
    has_backlog = any(row["code"] == health.BACKLOG for row in flaws)
    notes = found.notes
    notes["summary"][:0] = [] if is_snapshot else steps.notes(is_backlog_noted=has_backlog)
    notes["environment"] = [f"{row['problem']}. {row['spoils'] or ''}".strip() for row in flaws]
    tables = [
        _summary_table(found.summary, selection),
        _utilisation_table(found.summary),
        table_of("environment", _ENVIRONMENT, [environment], layout="line"),
        _breakdown_table(steps),
        recommendations_table(
            advice,
            session.run.command_options(),
            None if selection.wants_all_rows else selection.limit,
        ),
        _top_ops_table(found.top_ops, bool(steps)),
        table_of("precisions", _PRECISIONS, found.summary, layout="line"),
        phases_table(steps),
        _step_times_table(steps),
        table_of("health", _HEALTH, flaws),
        table_of("peak", _PEAK, found.peak, layout="line"),
        table_of("peak_sites", _SITES, found.sites),
        table_of("verdict", _VERDICT, [{"text": text} for text in found.opening], layout="lead"),
    ]
    for table in tables:
        table.notes = notes[table.name]
    return tables, [note for table in tables for note in table.notes] + notes[_AT_THE_END]


VIEW = View(
    "overview",
    "Where a step's time goes, what limits it, and what to try first",
    ("sources", "tracks", "devices"),
    _build,
    ("peak_tflops", "peak_gbps", "model_flops", "tokens_per_step"),
    sums_ranks=False,
    explains_flaws=True,
    prefers_saved_path=True,
)
