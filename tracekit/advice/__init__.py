"""Recommendations: rules over a rank's typical steps, ranked by the time at stake. Private."""

from tracekit.advice import device, host, peers
from tracekit.advice.evidence import Advice, Evidence

__all__ = ["Advice", "Evidence", "recommend"]

_RULES = (*host.RULES, *device.RULES, *peers.RULES)
LEAST_SHARE = 0.05  # of a step. Less is not worth a reader's attention.


def recommend(evidence: Evidence) -> list[Advice]:
    found = (rule(evidence) for rule in _RULES)
    worthwhile = [a for a in found if a and a.at_stake_ns >= LEAST_SHARE * evidence.step_ns > 0]
    return sorted(worthwhile, key=lambda advice: -advice.at_stake_ns)
