"""The one door to `ingest/producers/`, where all that names mean is written down."""

from typing import TYPE_CHECKING

# The folder `ingest/` is installed as `tracekit.ingest`, which type checkers cannot see.
if TYPE_CHECKING:
    from ingest.producers.allocation_sites import (
        Sign,
        class_of_module,
        forward_frame,
        pass_of_stack,
    )
    from ingest.producers.idioms import Idiom
    from ingest.producers.kernel_names import (
        KERNEL_CLASSES,
        MATRIX_CLASSES,
        Verdict,
        class_of_op,
        classify,
    )
    from ingest.producers.labels import LAYER_NUMBERS, STEP_MARKER, VARYING_PARTS
    from ingest.producers.meanings import META_CATEGORIES, RULES, WARM_UP, meaning_of
    from ingest.producers.name_rules import name_rules
    from ingest.producers.parallelism import ISSUERS, ParallelName, kind_described
    from ingest.producers.python_frames import (
        is_library,
        is_module,
        named_frame,
        split_frame,
        users_frames,
    )
    from ingest.producers.tf_data import (
        HANDOVER_SUFFIX,
        OUTERMOST_ITERATOR,
        iterator_type,
        stage_of,
    )
else:
    from tracekit.ingest.producers.allocation_sites import (
        Sign,
        class_of_module,
        forward_frame,
        pass_of_stack,
    )
    from tracekit.ingest.producers.idioms import Idiom
    from tracekit.ingest.producers.kernel_names import (
        KERNEL_CLASSES,
        MATRIX_CLASSES,
        Verdict,
        class_of_op,
        classify,
    )
    from tracekit.ingest.producers.labels import LAYER_NUMBERS, STEP_MARKER, VARYING_PARTS
    from tracekit.ingest.producers.meanings import META_CATEGORIES, RULES, WARM_UP, meaning_of
    from tracekit.ingest.producers.name_rules import name_rules
    from tracekit.ingest.producers.parallelism import ISSUERS, ParallelName, kind_described
    from tracekit.ingest.producers.python_frames import (
        is_library,
        is_module,
        named_frame,
        split_frame,
        users_frames,
    )
    from tracekit.ingest.producers.tf_data import (
        HANDOVER_SUFFIX,
        OUTERMOST_ITERATOR,
        iterator_type,
        stage_of,
    )

__all__ = [
    "HANDOVER_SUFFIX",
    "ISSUERS",
    "KERNEL_CLASSES",
    "LAYER_NUMBERS",
    "MATRIX_CLASSES",
    "META_CATEGORIES",
    "OUTERMOST_ITERATOR",
    "RULES",
    "STEP_MARKER",
    "VARYING_PARTS",
    "WARM_UP",
    "Idiom",
    "ParallelName",
    "Sign",
    "Verdict",
    "class_of_module",
    "class_of_op",
    "classify",
    "forward_frame",
    "is_library",
    "is_module",
    "iterator_type",
    "kind_described",
    "label_counts",
    "meaning_of",
    "name_rules",
    "named_frame",
    "pass_of_stack",
    "split_frame",
    "stage_of",
    "users_frames",
]


def label_counts(name: str) -> tuple[int | None, int | None]:
    """Return the decodes and the padded tokens of a serving label. The import brings numpy."""
    if TYPE_CHECKING:
        from ingest.producers import serving
    else:
        from tracekit.ingest.producers import serving
    return serving.count_decodes(name), serving.padded_tokens(name)
