"""Any other producer, such as a compiler or a browser: its spans stay plain spans."""

from tracekit.recording import Recording

from .rules import apply_rules
from .survey import Survey

NAME = None


def recognises(survey: Survey) -> bool:
    return True


def interpret(recording: Recording, survey: Survey) -> None:
    apply_rules(recording, [])
