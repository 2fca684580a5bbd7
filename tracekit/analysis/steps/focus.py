"""The part of a run whose events the overview reads, and what it finds there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from tracekit.analysis.collectives.stragglers import straggler_rows, sum_collectives
from tracekit.analysis.devices.busy import device_use
from tracekit.analysis.parallelism.shape import Shape
from tracekit.analysis.replay.limits import first_limit, limit_rows, limit_rows_of_parts
from tracekit.analysis.replay.path import account_of_path, has_saved_path, path_of_step
from tracekit.analysis.steps.sample import is_small, sampled_ranks, sampled_steps
from tracekit.analysis.steps.times import Steps, listed, steps_of
from tracekit.store.sql import Row

if TYPE_CHECKING:
    from tracekit.analysis.replay.model import Model


def pace_setting_rank(steps: Steps) -> int:
    """Return the rank that waits least for the others."""
    sql = (
        f"SELECT rank FROM {steps.typical} GROUP BY rank ORDER BY avg(collective_ns), rank LIMIT 1"
    )
    return int(steps.session.query(sql)[0]["rank"])


class Focus:
    """`rank` waits least for the others, so its own work sets the pace."""

    def __init__(self, steps: Steps) -> None:
        self.steps, session = steps, steps.session
        self.rank = pace_setting_rank(steps)
        self.selection = steps_of(session, steps.typical, self.rank)
        self.stragglers: list[Row] = []
        if len(session.run.manifest.ranks) > 1:
            sum_collectives(session, steps.typical_of_all_ranks, None)
            self.stragglers = straggler_rows(session)
        self.ranks = sampled_ranks(steps, [self.rank, *(r["rank"] for r in self.stragglers[:1])])
        self._sampled_steps: list[int] = []
        self._is_sample_alike = True

    @contextmanager
    def narrowed(self) -> Iterator[None]:
        """Leave the other ranks' files unopened."""
        ranks = self.ranks if self.steps.rank is None else [self.rank]
        with self.steps.session.only_ranks(ranks, "tracks", "devices", "op_costs"):
            yield

    @cached_property
    def devices(self) -> list[Row]:
        return device_use(self.steps)

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.steps, self.ranks)

    @cached_property
    def model(self) -> "Model":
        from tracekit.analysis.replay.model import Model  # here, because it brings numpy

        session, typical = self.steps.session, self.steps.typical_of_all_ranks
        if is_small(session):
            return Model(session, typical)
        self._sampled_steps, self._is_sample_alike = sampled_steps(self.steps, self.ranks)
        return Model(session, typical, self.ranks, self._sampled_steps)

    def verdict(self) -> Row:
        """Return what limits a step and the account of its path, from a saved path if any."""
        session, steps = self.steps.session, self.steps
        if has_saved_path(session, steps.rank):
            limits = limit_rows(session, path := path_of_step(steps.step))
            return first_limit(limits) | account_of_path(session, path)
        pieces = self.model.path(self.model.recorded, ends_on=steps.rank)
        limits = limit_rows_of_parts(session, self.model.typical_parts(pieces))
        return first_limit(limits) | self.model.account(pieces)

    def unprofiled(self) -> Row:
        """Return the step time and the limit that the job would have without the profiler."""
        from tracekit.analysis.replay.outcomes import Outcomes  # here, because it brings numpy

        found = Outcomes(self.steps.session, self.model, None).unprofiled()
        if found["unprofiled_step_ns"] and (recorded := self.model.step_ns(self.model.recorded)):
            # The model may hold only a sample of the steps.
            share = found["unprofiled_step_ns"] / recorded
            found["unprofiled_step_ns"] = round(share * self.steps.summary["step_ns"])
        return found

    def notes(self) -> list[str]:
        notes, count = [], self.steps.facts["ranks"]
        if count > 1:
            notes.append(
                f"Times are means over the ranks. Ops and kernels are those of rank {self.rank}, "
                "which waits least for the others."
            )
        if self.devices and count > len(self.ranks):
            notes.append(f"The busy share is that of {len(self.ranks)} of the {count:,} ranks.")
        if self._sampled_steps:
            of_ranks = f" on {len(self.ranks)} ranks" if count > len(self.ranks) else ""
            notes.append(
                f"The run is large, so the replay behind this page is of "
                f"{listed(self._sampled_steps)}{of_ranks}. --view critical-path replays all of it."
            )
        if not self._is_sample_alike:
            notes.append(
                "Those steps are not like the whole run, so the savings here are rough, and so is "
                "the limit until --view critical-path has been run."
            )
        return notes
