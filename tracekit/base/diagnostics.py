"""Lists every kind of repair, drop and guess that tracekit reports, and counts them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, SupportsInt

from tracekit.base.errors import InputError
from tracekit.base.paths import without_folders

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class Code(NamedTuple):
    severity: Severity  # error: data was lost; warning: a figure may be off; info: for the record
    is_damage: bool  # --strict refuses the file
    template: str  # {n} is the count, and {s} its plural ending


def _lost(template: str) -> Code:
    return Code("error", True, template)


def _repaired(template: str) -> Code:
    return Code("warning", True, template)


def _doubt(template: str) -> Code:
    return Code("warning", False, template)


def _remark(template: str) -> Code:
    return Code("info", False, template)


UNKNOWN_DEVICE = "unknown_device_tracks"
CODES = {
    "missing_beginning": _lost("the beginning is missing, so earlier events may be lost"),
    "missing_ending": _lost("the ending is missing, so later events may be lost"),
    "broken_record": _lost("skipped {n} unreadable record{s}"),
    "broken_bytes": _lost("skipped {n} byte{s} of which no record could be made"),
    "truncated_record": _lost("skipped {n} record{s} cut off by the end of the file"),
    "truncated_compression": _lost("the compressed data is cut short"),
    "corrupt_compression": _lost("the compressed data is corrupt, and was read up to the fault"),
    "unreadable_file": _lost("skipped the whole file"),
    "damaged_archive": _lost(
        "the archive is cut short or corrupt, so only its whole files are read"
    ),
    "lost_names": _lost("the names of {n} event{s} are missing, so they are numbered instead"),
    "unmatched_end": _lost("dropped {n} end{s} of spans that never began"),
    "lost_state": _lost("dropped {n} event{s} whose names and clock were in packets that are lost"),
    "lost_packets": _lost("the recorder lost packets in {n} place{s}"),
    "full_buffer": _lost("the recorder's buffer was full, and lost {n} chunk{s}; make it larger"),
    "unescaped_quote": _repaired("mended unescaped quotes in {n} string{s}"),
    "unescaped_backslash": _repaired("mended unescaped backslashes in {n} string{s}"),
    "control_character": _repaired("mended raw control characters in {n} string{s}"),
    "invalid_utf8": _repaired("replaced bytes that are not UTF-8 in {n} string{s}"),
    "missing_value": _repaired("read {n} missing value{s} as null"),
    "bare_word": _repaired("read {n} unquoted word{s}, such as inf, as text"),
    "stray_comma": _repaired("ignored {n} stray comma{s}"),
    "missing_comma": _repaired("supplied {n} missing comma{s}"),
    "unquoted_key": _repaired("supplied the missing quotes of {n} key{s}"),
    "skipped_text": _repaired("skipped text that is no part of a trace in {n} place{s}"),
    "unclosed_span": _repaired("closed {n} unfinished span{s} at the end of the recording"),
    "mismatched_end": _repaired("closed {n} span{s} with an end that has another name"),
    "missing_duration": _repaired("stored {n} span{s} with no usable duration"),
    "missing_time": _repaired("stored {n} record{s} with no usable time"),
    "stray_time": _repaired("cleared the time of {n} record{s} at zero or far from the rest"),
    "impossible_duration": _repaired(
        "cleared the duration of {n} span{s} ending days after the rest"
    ),
    "no_events": _doubt("holds no events"),
    "no_device_work": _doubt("holds no GPU work"),
    "totals_only": _doubt(
        "holds totals but no timeline; for one, ingest the capture's database or its trace reports"
    ),
    "graph_only": _doubt("holds a graph but no times; ingest it together with its RunMetadata"),
    "partial_table": _doubt("lists only some of its rows, so sums over them are too low"),
    "cut_names": _doubt("has {n} name{s} cut short; print with a larger max_name_column_width"),
    "guessed_annotations": _doubt(
        "lists more device time than its total, so {n} row{s} had to be taken for annotations"
    ),
    "assumed_sample_rate": _doubt(
        "states no sampling rate, so 100 Hz is assumed; --sample-rate sets it"
    ),
    "assumed_metric": _doubt(
        "does not say what it measures; it is device time only if its name has cuda or gpu"
    ),
    "untimed_kernels": _doubt("has no time for {n} kernel{s}"),
    "added_tables": _doubt("holds the tables of {n} profiles, which are added up"),
    "sampled_time": _doubt("holds samples, so its times are estimates"),
    "profiler_message": _doubt("holds {n} error{s} or warning{s} from the profiler"),
    "graph_without_kernels": _doubt(
        "has {n} graph launch record{s} in place of the kernels; "
        "record with --cuda-graph-trace=node to see them"
    ),
    "serialised_kernels": _doubt(
        "was recorded with hardware counters, for which the kernels run one at a time"
    ),
    "merged_processes": _doubt(
        "does not say which process ran the GPU work, so its processes share one rank"
    ),
    "unknown_devices": _doubt("does not name its devices, so any GPU work counts as host time"),
    UNKNOWN_DEVICE: _doubt(
        "has what looks like a device's work on {n} track{s}, in a form that tracekit does not know"
    ),
    "event_limit": _doubt(
        "stops at JAX's limit of a million events; raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
    ),
    "work_without_launch": _doubt("has no launch on record for {n} device event{s}"),
    "launch_without_work": _doubt(
        "has no kernel on record for {n} launch call{s}, so device time may be too low"
    ),
    "replay_not_matched": _doubt(
        "found no launch in a capture or in eager work for {n} replayed kernel{s}"
    ),
    "replayed_shapes_unknown": _doubt(
        "has no shapes for {n} replayed kernel{s}, as no matching launch is surely of that size"
    ),
    "replayed_shapes_guessed": _doubt(
        "has shapes that no grid confirms for {n} replayed kernel{s}"
    ),
    "ranks_without_capture": _doubt("no capture matches the graphs of {n} rank{s}"),
    "work_before_launch": _doubt(
        "has {n} device event{s} starting before the launch, so host and device clocks differ"
    ),
    "overlong_kernel": _doubt(
        "has {n} kernel{s} lasting far beyond later ones on the same stream, which is impossible"
    ),
    "reused_address": _doubt("allocates {n} block{s} at an address in use, so frees were lost"),
    "double_free": _doubt("frees {n} block{s} that it has already freed; each counts once"),
    "history_ends_early": _doubt(
        "has {n} block{s} on which its history and its final state disagree; "
        "save the snapshot before turning the history off"
    ),
    "unmatched_step_marker": _doubt("has no span that matches --step-marker"),
    "renumbered_step": _doubt("renumbered {n} step{s} whose number was already taken"),
    "concurrent_files": _doubt(
        "overlaps another file of its rank in time; if they are ranks, put rankN in their names"
    ),
    "mixed_jobs": _doubt(
        "the files are of {n} different jobs, so their means describe none of them. Ingest each "
        "job's files on their own, with --run NAME"
    ),
    "unaligned_clock": _doubt("shares no clock with the other files, so its place is a guess"),
    "unlinked_clock": _doubt("has {n} record{s} on a clock that nothing relates to the others"),
    "unread_packets": _doubt("left out {n} packet{s} of a kind that tracekit does not read"),
    "unmerged_log": _doubt(
        "has a write-ahead log beside it, whose changes are not read; "
        "run PRAGMA wal_checkpoint(TRUNCATE) on it with sqlite3, and ingest it again"
    ),
    "skipped_file": _remark("skipped, as it is not a trace that tracekit reads"),
    "duplicate_recording": _remark("skipped, as another file records the same work"),
    "duplicate_totals": _remark(
        "left out {n} summary line{s} in favour of a fuller file; if they are of other work, "
        "ingest them apart"
    ),
    "repeated_table": _remark("left out {n} table{s} of work that another of its tables has"),
    "appended_dumps": _remark("read the events that were appended after the trace's ending"),
    "derived_lines": _remark(
        "left out {n} line{s} that only repeat the device work by op or scope"
    ),
    "repeated_step": _remark("left out {n} step{s} that another of its files has"),
    "no_timeline": _remark("is of a format that records no timeline"),
    "duplicate_device_work": _remark("stored {n} device event{s} that another file has as meta"),
    "duplicate_rows": _remark("left out {n} row{s} that the export repeats"),
    "unread_section": _remark("left out {n} table{s} of a kind that tracekit does not read"),
    "unread_fields": _remark("left out the typed arguments or call stacks of {n} event{s}"),
    "rank_from_process": _remark("numbered its processes as ranks, by device and then by pid"),
    "rank_from_order": _remark("numbered the processes as ranks, in order of their files"),
    "rank_from_replica": _remark("records a rank that another replica has, and gets its own"),
    "rank_from_pid": _remark("took each process for a rank"),
    "several_ranks": _remark("holds {n} recordings, which were taken apart"),
    "rank_from_host": _remark("numbered the hosts as ranks, in order of their names"),
    "serving_front_end": _remark("is taken for a serving front end, and so is in no step"),
    "counters_only": _remark("only gives the kernels their counters, as its times are of replays"),
    "merged_launches": _remark(
        "merged {n} launch record{s} with another export of the same launch"
    ),
    "graph_capture": _remark("is the capture of graphs, and only gives their replays their ops"),
    "ops_from_capture": _remark("took the ops of {n} replayed kernel{s} from a graph's capture"),
    "ops_from_eager_work": _remark("took the ops of {n} replayed kernel{s} from eager work"),
    "inferred_steps": _remark("has no step markers, so its {n} step{s} had to be inferred"),
    "free_without_allocation": _remark("frees {n} block{s} from before the recording"),
    "unknown_gpu_model": _remark("does not say which model its GPUs are, so no peaks apply"),
    "unnamed_device": _remark("does not say which device it is of, so that is called `device`"),
    "duplicate_annotations": _remark("left out {n} annotation{s} in favour of the trace's"),
    "shared_history": _remark("left out {n} record{s} that another dump of its process has too"),
    "wrapped_trace": _remark("read the events from inside another key"),
    "rank_from_name": _remark("took the rank from the file's name"),
    "missing_ranks": _remark("the run lacks {n} rank{s} of the job"),
    "open_list": _doubt("the list of events is never closed, so the capture may be unfinished"),
    "overlapping_spans": _remark("left {n} partly overlapping span{s} unnested"),
    "unpaired_flow": _remark("dropped {n} flow event{s} with no other end"),
    "unpaired_async": _remark("stored {n} async event{s} with no other end"),
    "instant_as_span": _remark("ignored the duration of {n} instant{s} written as spans"),
    "unknown_phase": _remark("stored {n} event{s} of an unknown phase as instants"),
    "unusable_counter": _remark("dropped {n} counter value{s} that cannot be read as a number"),
    "ignored_section": _remark("left out {n} large section{s} beside the events"),
}


@dataclass
class Diagnostic:
    """Holds a row of the `diagnostics` table."""

    rank: int | None
    source: str | None
    code: str
    severity: Severity
    count: int
    first_offset: int | None
    message: str

    @property
    def is_damage(self) -> bool:
        return self.code in CODES and CODES[self.code].is_damage


class Findings:
    """Collects one source's diagnostics, added up by code."""

    def __init__(self) -> None:
        self._by_code: dict[str, tuple[int, int | None, str]] = {}

    def add(
        self, code: str, count: SupportsInt = 1, offset: int | None = None, detail: str = ""
    ) -> None:
        if int(count):
            before, offset, detail = self._by_code.get(code, (0, offset, detail))
            self._by_code[code] = before + int(count), offset, detail

    def withdraw(self, code: str) -> int:
        """Remove a finding, and return its count."""
        return self._by_code.pop(code, (0,))[0]

    def first_offset(self, code: str) -> int | None:
        return self._by_code[code][1] if code in self._by_code else None

    def __contains__(self, code: str) -> bool:
        return code in self._by_code

    def rows(self, source: str | None, rank: int | None = None) -> list[Diagnostic]:
        rows = []
        for code, (severity, _, template) in CODES.items():
            if code in self._by_code:
                count, offset, detail = self._by_code[code]
                message = template.format(n=f"{count:,}", s="s" * (count > 1))
                message += f" ({detail})" if detail else ""
                rows.append(Diagnostic(rank, source, code, severity, count, offset, message))
        return rows


_MOST_DAMAGED_FILES = 5
_MOST_NAMES = 10


def _placed(row: Diagnostic) -> str:
    if row.first_offset is None:
        return row.message
    return f"{row.message} ({'first at' if row.count > 1 else 'at'} byte {row.first_offset:,})"


def refuse_damage(rows: Iterable[Diagnostic]) -> None:
    """Raise an `InputError` if any of the rows reports damage, as `--strict` requires."""
    if damage := [row for row in rows if row.is_damage]:
        source = damage[0].source
        found = "; ".join(_placed(row) for row in damage if row.source == source)
        raise InputError(f"{source} is damaged, so --strict refuses it. Read leniently: {found}")


def summarise(rows: Iterable[Diagnostic]) -> list[tuple[Severity, str]]:
    """Return lines for a person: one for each damaged file, then one for each other finding."""
    damaged: dict[str | None, list[Diagnostic]] = defaultdict(list)
    others: dict[str, list[Diagnostic]] = defaultdict(list)
    for row in rows:
        row = replace(row, source=row.source and without_folders(row.source))
        (damaged[row.source] if row.is_damage else others[row.code]).append(row)
    lines: list[tuple[Severity, str]] = [
        ("warning", f"{source} is damaged: {'; '.join(map(_placed, found))}")
        for source, found in list(damaged.items())[:_MOST_DAMAGED_FILES]
    ]
    if (more := len(damaged) - _MOST_DAMAGED_FILES) > 0:
        lines.append(("warning", f"{more:,} more damaged: see the diagnostics table"))
    for code, (first, *rest) in others.items():
        line = f"{first.source}: {first.message}" if first.source else first.message
        if rest and code == "skipped_file":
            names = [str(row.source) for row in (first, *rest)]
            line = f"{', '.join(names[:_MOST_NAMES])}: {CODES[code].template}"
            if len(names) > _MOST_NAMES:
                line += f"; the diagnostics table lists all {len(names):,}"
        elif rest:
            other = "rank" if all(row.source == first.source for row in rest) else "file"
            line += f"; likewise {len(rest):,} more {other}{'s' * (len(rest) > 1)}"
        lines.append((first.severity, line))
    return sorted(lines, key=lambda line: SEVERITIES.index(line[0]))
