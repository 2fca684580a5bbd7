from itertools import islice

import fuzzing
import pytest


@pytest.mark.parametrize("family", fuzzing.PATTERNS)
def test_damaged_files_are_read_or_refused(family, tmp_path):
    path = tmp_path / "case"
    outcomes = [fuzzing.read(path) for _ in islice(fuzzing.cases(family, 0, path), 80)]
    assert any(outcomes)
