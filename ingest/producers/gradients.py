"""The scopes that JAX and TensorFlow 2 give to backward work, as those of its forward op."""

import re

from tracekit.recording import Recording

_BACKWARD = r"gradient_tape(/.*)?|(.*[/(])?transpose\(.*"
_TRANSFORM = re.compile(r"(?<![^/(])(?:jvp|transpose|vmap)\(((?:[^()]|\([^()]*\))*)\)")


def _plain(scope: str) -> str | None:
    """`jit(f)/transpose(jvp(dense))` is `jit(f)/dense`."""
    while len(scope) < 2000 and (plainer := _TRANSFORM.sub(r"\1", scope)) != scope:
        scope = plainer
    return "/".join(filter(None, re.sub(r"^gradient_tape(/|$)", "", scope).split("/"))) or None


def unwrap_scopes(recording: Recording) -> None:
    events, strings = recording.events, recording.strings
    if events["scope"].any():
        if (is_backward := strings.matches(events["scope"], _BACKWARD)).any():
            events["is_backward"] = is_backward
        events["scope"] = strings.rewrite(events["scope"], _plain)
