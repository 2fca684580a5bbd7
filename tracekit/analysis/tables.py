"""The derived tables. Each column is declared once, here, for SQL and for the docs."""

from typing import NamedTuple

from tracekit.base.schema import TABLES, Column, Table, Type


class Derived(NamedTuple):
    table: Table
    is_costly: bool = False
    """Code builds it, and it is saved. Any other is the query in `queries/tables/<name>.sql`."""
    spans_runs: bool = False
    """Its query keeps runs apart, so it is also in the schema `all_runs`."""
    extends: str | None = None
    """It starts with all the columns of this stored table."""


def _derived(name: str, row: str, *columns: tuple[str, Type, str], extends: str = "") -> Table:
    first = TABLES[extends].columns if extends else TABLES["runs"].columns[:1]
    return Table(name, row, (*first, *(Column(*column) for column in columns)))


_RANK: tuple[str, Type, str] = ("rank", "INTEGER", "As in `events`.")
_DEVICE: tuple[str, Type, str] = ("device", "VARCHAR", "Such as `gpu:0`.")
_LIMITS = "`the device`, `input`, `communication`, `compiling`, `the host` or `unrecorded work`"

_STEP_TIMES = _derived(
    "step_times",
    "step of a rank",
    ("from_ns", "BIGINT", "Its start or, if that is later, the end of earlier device work."),
    ("until_ns", "BIGINT", "The end of its marker or, if that is later, of its device work."),
    ("step_ns", "BIGINT", "The step's time: what it adds to the job's length."),
    ("status", "VARCHAR", "See [status](steps.md#status)."),
    ("is_typical", "BOOLEAN", "It counts towards the typical step of its phase."),
    ("counts_in_mean", "BOOLEAN", "It counts towards `mean_step_ns`."),
    ("gap_before_ns", "BIGINT", "The [time in no step](steps.md#time-between-steps) before it."),
    extends="steps",
)
_STEP_SUMMARY = _derived(
    "step_summary",
    "phase of a serving engine, or run of any other job",
    ("phase", "VARCHAR", "As in `steps`."),
    ("is_main", "BOOLEAN", "This phase takes the most time, so reports are about it."),
    ("step_ns", "BIGINT", "The typical step: the mean of the typical steps of all ranks."),
    ("step_stddev_ns", "BIGINT", "Their standard deviation, each averaged over the ranks."),
    ("mean_step_ns", "BIGINT", "The mean after warm-up, with stalls and recompiles."),
    ("p50_ns", "BIGINT", "The median typical step."),
    ("p99_ns", "BIGINT", "The 99th percentile, by nearest rank."),
    ("typical_steps", "BIGINT", "How many steps are typical on some rank."),
    ("steps", "BIGINT", "How many there are in all."),
    ("batch_size", "BIGINT", "Serving: the mean number of requests."),
    ("tokens", "BIGINT", "Serving: the mean number of tokens."),
    ("tokens_per_second", "DOUBLE", "Serving: tokens over step time."),
    ("between_steps_ns", "BIGINT", "The mean of `step_times.gap_before_ns`."),
    ("between_steps_share", "DOUBLE", "The gaps' share of the time of all steps and gaps."),
)
_DEVICE_WORK = _derived(
    "device_work",
    "kernel, copy, fill or graph that has a time",
    _RANK,
    ("id", "BIGINT", "As in `events`."),
    ("track_id", "INTEGER", "As in `events`."),
    _DEVICE,
    ("stream", "BIGINT", "As in `tracks`."),
    ("step", "BIGINT", "The step that launched it."),
    *((name, "VARCHAR", "As in `events`.") for name in ("name", "kind", "activity", "meaning")),
    ("start_ns", "BIGINT", "When it started."),
    ("end_ns", "BIGINT", "When it ended."),
    ("dur_ns", "BIGINT", "Its length."),
    ("launcher_id", "BIGINT", "The call or op that launched it, in `events`."),
    ("call", "VARCHAR", "That call's name."),
    ("call_meaning", "VARCHAR", "Its `meaning`."),
    ("call_track_id", "INTEGER", "Its thread."),
    ("call_start_ns", "BIGINT", "Its start."),
    ("call_ns", "BIGINT", "Its length."),
)
_IDLE_GAPS = _derived(
    "idle_gaps",
    "stretch in which a device has no work",
    _RANK,
    _DEVICE,
    ("step", "BIGINT", "That of the work which ends the gap."),
    ("start_ns", "BIGINT", "When the device ran out of work."),
    ("end_ns", "BIGINT", "When it started again."),
    ("gap_ns", "BIGINT", "The gap's length."),
    ("cause", "VARCHAR", "See [the gpu view](gpu.md#idle-time)."),
    ("host_wait_ns", "BIGINT", "The part before the next work's launch returned; all, if unknown."),
    ("next_id", "BIGINT", "The work that ends it, in `device_work`."),
)
_STEP_DEVICES = _derived(
    "step_devices",
    "step and device of a rank",
    _RANK,
    ("step", "BIGINT", "As in `step_times`."),
    _DEVICE,
    ("step_ns", "BIGINT", "As in `step_times`."),
    ("busy_ns", "BIGINT", "How much of that the device worked. The busy share is their ratio."),
    ("idle_ns", "BIGINT", "The rest."),
    ("host_wait_ns", "BIGINT", "The idle time in which it waited for a launch."),
    ("short_wait_ns", "BIGINT", "The part of that in gaps under 1 ms."),
    ("long_wait_ns", "BIGINT", "The part in gaps over 50 ms."),
    ("stalled_ns", "BIGINT", "Idle time in which launched work waited for over 1 ms."),
)
_KERNEL_CLASSES = _derived(
    "kernel_classes",
    "kernel name and op",
    ("name", "VARCHAR", "The kernel's name."),
    ("op_type", "VARCHAR", "As in `events`."),
    ("class", "VARCHAR", "Such as `gemm` or `elementwise`. See [kernels](gpu.md#kernel-classes)."),
    ("precision", "VARCHAR", "Such as `bf16`, or `unknown`."),
    ("uses_tensor_cores", "VARCHAR", "`yes`, `no` or `unknown`."),
    ("op_can_use_tensor_cores", "VARCHAR", "The same, of whether its op could."),
    ("calls", "BIGINT", "On all ranks."),
    ("total_ns", "BIGINT", "Their time."),
)
_PROCESS_GROUPS = _derived(
    "process_groups",
    "group of ranks that communicate",
    ("group_id", "INTEGER", "Unique within a run."),
    ("name", "VARCHAR", "As recorded, or `world`."),
    ("ranks", "INTEGER[]", "Its members, as far as they are known."),
    ("size", "INTEGER", "How many members it has."),
)
_MATCHED_COLLECTIVES = _derived(
    "matched_collectives",
    "row of `collectives`",
    _RANK,
    ("event_id", "BIGINT", "As in `collectives`."),
    ("step", "BIGINT", "As in `collectives`."),
    ("type", "VARCHAR", "As in `collectives`."),
    ("size_bytes", "BIGINT", "As in `collectives`."),
    ("scope", "VARCHAR", "As in `collectives`."),
    ("group_id", "INTEGER", "Its group, in `process_groups`."),
    ("is_group_inferred", "BOOLEAN", "The group was chosen by the calls' times."),
    ("collective_id", "BIGINT", "Shared by all ranks' parts of one collective. Null if unmatched."),
    ("aligned_start_ns", "BIGINT", "Its start, on the clock that `clocks` gives all ranks."),
    ("dur_ns", "BIGINT", "As in `collectives`."),
    ("exposed_ns", "BIGINT", "As in `collectives`."),
    ("wait_ns", "BIGINT", "How long it waited for the last rank to arrive. The rest is transfer."),
    ("late_rank", "INTEGER", "That rank."),
)
_COLLECTIVE_WAITS = _derived(
    "collective_waits",
    "exposed wait in a collective, and rank that caused a part of it",
    _RANK,
    ("event_id", "BIGINT", "The call that waited, in `matched_collectives`."),
    ("step", "BIGINT", "Its step."),
    ("caused_by", "INTEGER", "The late rank, or one that had kept the late rank waiting."),
    ("wait_ns", "BIGINT", "That rank's part of the wait. The column adds up."),
)
_CLOCKS = _derived(
    "clocks",
    "rank",
    _RANK,
    ("offset_ns", "BIGINT", "Add it to the rank's times to compare ranks. Never negative."),
    ("relative_to", "INTEGER", "The rank whose clock it is matched to. Null if none."),
    ("uncertainty_ns", "BIGINT", "The median deviation of the collectives' ends."),
    ("collectives", "BIGINT", "How many collectives the offset rests on."),
)
_CRITICAL_PATH = _derived(
    "critical_path",
    "piece of the critical path",
    ("rank", "INTEGER", "The rank that it runs on."),
    ("step", "BIGINT", "The step whose marker it lies within. A marker's pieces fill it."),
    ("event_id", "BIGINT", "Its event. Null for time that no event covers."),
    ("name", "VARCHAR", "The event's name."),
    ("label", "VARCHAR", "Its op type on the host, and else its name."),
    ("activity", "VARCHAR", "See [activities](#activities)."),
    ("start_ns", "BIGINT", "On the clock of the rank that the path ends on."),
    ("dur_ns", "BIGINT", "Its length."),
    ("is_inferred", "BOOLEAN", "The wait that leads to it is inferred from the times."),
    ("is_typical", "BOOLEAN", "It counts for a typical step of the main phase."),
    ("aligned_start_ns", "BIGINT", "Its start, on the clock that `clocks` gives all ranks."),
    ("counts_for_step", "BIGINT", "The step whose `step_ns` it is part of."),
    ("bound_by", "VARCHAR", f"{_LIMITS}."),
    ("basis", "VARCHAR", "`recorded`, `inferred` or `unexplained`. See [replay](replay.md#trust)."),
    ("other_kind", "VARCHAR", "What [`other` time](replay.md#trust) is. Null for the rest."),
)
_SLACK = _derived(
    "slack",
    "event that is replayed",
    _RANK,
    ("event_id", "BIGINT", "In `events`."),
    ("label", "VARCHAR", "As in `critical_path`."),
    (
        "slack_ns",
        "BIGINT",
        "How much longer it could take before the run does or, where a large run is replayed in "
        "stretches of steps, before its stretch does.",
    ),
    ("step", "BIGINT", "As in `events`."),
    ("self_ns", "BIGINT", "As in `events`."),
)
_BOUND_BY = _derived(
    "bound_by",
    "activity on the critical path of the typical steps",
    ("activity", "VARCHAR", "As in `critical_path`."),
    ("bound_by", "VARCHAR", "As in `critical_path`."),
    ("dur_ns", "BIGINT", "Its time, over all the typical steps."),
    ("share", "DOUBLE", "Of their path."),
    ("is_limit", "BOOLEAN", "Its `bound_by` is the largest, and so is what limits the job."),
)

DERIVED = {
    derived.table.name: derived
    for derived in (
        Derived(_STEP_TIMES, spans_runs=True, extends="steps"),
        Derived(_STEP_SUMMARY, spans_runs=True),
        *map(Derived, (_DEVICE_WORK, _IDLE_GAPS, _STEP_DEVICES, _BOUND_BY)),
        *(
            Derived(table, is_costly=True)
            for table in (
                *(_KERNEL_CLASSES, _PROCESS_GROUPS, _MATCHED_COLLECTIVES, _COLLECTIVE_WAITS),
                *(_CLOCKS, _CRITICAL_PATH, _SLACK),
            )
        ),
    )
}
