"""Measures one rank of a serving engine: its batches, stages, graphs and time between tokens."""

from tracekit.analysis.names import Idiom, label_counts
from tracekit.analysis.selection import Selection
from tracekit.analysis.session import Session
from tracekit.analysis.steps.focus import pace_setting_rank
from tracekit.analysis.steps.times import Steps, listed
from tracekit.store.sql import Row, quote

_LABELS = """CREATE OR REPLACE TEMP TABLE served_labels AS
SELECT
    step, name, track_id, start_ns, start_ns + dur_ns AS end_ns,
    coalesce(end_ns > max(end_ns) OVER (
        ORDER BY start_ns, dur_ns DESC, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), true) AS is_outermost
FROM events
WHERE rank = {rank} AND traits & {serves} <> 0 AND kind <> 'meta' AND step IS NOT NULL
    AND start_ns + dur_ns IS NOT NULL"""
_LABEL_FACTS = {"name": "VARCHAR", "decodes": "BIGINT", "padded_tokens": "BIGINT"}
# A pipeline's stage sends or receives in most of its steps, and takes turns at several batches.
_IS_PIPELINED = """SELECT 2 * count(DISTINCT step) > (SELECT count(*) FROM served_batches) AS holds
FROM collectives SEMI JOIN served_batches USING (rank, step)
WHERE type IN ('send', 'recv', 'send_recv')"""
_FACTS = """SELECT
    (SELECT count(*) FROM served_batches WHERE labels > 1) AS crowded,
    (SELECT bool_and(is_partial) FROM stage_spans WHERE stage = 'scheduler') AS is_partial,
    list(step ORDER BY step) FILTER (has_pause AND phase <> 'idle') AS paused,
    count(*) AS steps, count(scheduler_ns) AS scheduled, count(sampler_ns) AS sampled,
    count(missed_graph) AS launched, count(*) FILTER (NOT missed_graph) AS replayed,
    count(graph_tokens) AS sized, bool_or(is_size_guessed) AS is_size_guessed,
    bool_or(phase = 'mixed' AND decodes IS NULL) AS lacks_decodes,
    bool_or(phase = 'verify' OR phase = 'decode' AND tokens > batch_size) AS speculates
FROM shown_batches"""


def serving_rank(steps: Steps) -> int | None:
    """Return the rank to measure, or None if no selected step has a serving engine's label."""
    if steps.summary.get("phase"):
        return pace_setting_rank(steps)
    sql = f"SELECT min(rank) AS rank FROM {steps.every} WHERE phase IS NOT NULL"
    rank: int | None = steps.session.query(sql)[0]["rank"]
    return rank


class Serving:
    """Leaves the tables of `queries/serving/` in the session. It opens no other rank's events."""

    def __init__(self, session: Session, rank: int, step: int | None = None) -> None:
        self.session, self._rank = session, Selection(rank)
        self.steps = Steps(session, Selection(rank, step))
        with session.only_ranks([rank], "tracks", "op_costs", "collectives"):
            session.need("events", "collectives")
            self.labels = self._read_labels(rank)
            work = session.derive("device_work")
            self._run("batches", work=work, attention=quote(Idiom.PADDED_ATTENTION))
            self.is_pipelined = bool(session.query(_IS_PIPELINED)[0]["holds"])
            self._run("tokens", idle=quote(Idiom.IDLE_ENGINE), is_pipelined=self.is_pipelined)
            self._run(
                "stages",
                gaps=session.derive("idle_gaps", device_work="FROM served_work"),
                scheduler=quote(Idiom.SCHEDULER),
                partial=quote(Idiom.PART_OF_SCHEDULER),
                sampler=quote(Idiom.SAMPLER),
            )
            self._run("sums", every=self.steps.every)
        self.facts: Row = session.query(_FACTS)[0]

    def _run(self, name: str, **sql: object) -> None:
        self.session.run_queries(f"serving/{name}", self._rank, **sql)

    def _read_labels(self, rank: int) -> set[str]:
        from tracekit.loading.recording import Trait  # here, because it brings numpy

        self.session.execute(_LABELS.format(rank=int(rank), serves=int(Trait.SERVES)))
        found = self.session.execute("SELECT DISTINCT name FROM served_labels").fetchall()
        rows = ((name, *label_counts(name)) for (name,) in found)
        self.session.create_table("label_facts", _LABEL_FACTS, rows)
        return {name for (name,) in found}

    def notes(self) -> list[str]:
        notes, facts = [], self.facts
        if facts["crowded"]:
            notes.append(
                "Steps that hold several batches are left out, as their time is not one batch's. "
                "Make each label a step with ingest --step-marker REGEX."
            )
        if not facts["steps"]:
            return notes
        if facts["paused"]:
            notes.append(
                f"The engine may have had no requests after {listed(facts['paused'])}. That wait "
                "is in the phases' times, and such steps are left out of the stages and the sizes."
            )
        return notes + self._token_notes() + self._stage_notes() + self._graph_notes()

    def _token_notes(self) -> list[str]:
        if self.is_pipelined:
            return [
                "The rank sends or receives in most steps, as a pipeline's stage does. Its steps "
                "may serve different requests in turn, so they give no time between tokens."
            ]
        if not self.session.exists("view_serving_between_tokens"):
            return ["The time between tokens needs a step that decodes, and the step before it."]
        notes = [
            "The time between tokens is from the end of one batch's work to the end of the next. "
            "It leaves out queueing, detokenizing and the network."
        ]
        if self.facts["speculates"]:
            notes.append("With speculative decoding a step's accepted tokens count as one.")
        if self.facts["lacks_decodes"]:
            notes.append(
                "A mixed step's label does not count its decodes, so it is taken to have one, and "
                "p99 may be too low. Record with SGLang's detailed_annotations."
            )
        return notes

    def _stage_notes(self) -> list[str]:
        notes, facts = [], self.facts
        recorded = {"scheduler": facts["scheduled"], "sampler": facts["sampled"]}
        if missing := [stage for stage, count in recorded.items() if not count]:
            notes.append(
                f"The trace does not show the {' or the '.join(missing)}, whose time is in the "
                "other stages. Record several steps with Python stacks. With more than one worker, "
                "vLLM schedules in a process that the workers' traces do not cover."
            )
        if facts["is_partial"]:
            notes.append(
                "vLLM's ranges cover only parts of its scheduler, so that time is too low. Python "
                "stacks show all of it."
            )
        return notes

    def _graph_notes(self) -> list[str]:
        if not self.facts["launched"]:
            return ["No kernel launch is on record, so the use of graphs is unknown."]
        if self.facts["is_size_guessed"]:
            return [
                "Some graphs' sizes are estimates, so the padding may be wrong. Ingest the capture "
                "of every size with the trace."
            ]
        if self.facts["replayed"] and not self.facts["sized"]:
            return [
                "The graphs' sizes are not on record, so the padding is unknown. Ingest the trace "
                "together with one of the graphs' capture, recorded with shapes."
            ]
        return []
