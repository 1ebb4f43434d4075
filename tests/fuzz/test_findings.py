"""Each input that once broke a parser, and the seeds, so that the targets keep working."""

from pathlib import Path

import pytest

from tests.fuzz import seeds
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_no_finding_and_no_seed_raises(name):
    inputs = [*getattr(seeds, name)(), *map(Path.read_bytes, Path(__file__).parent.glob(f"findings/{name}-*"))]

    assert inputs
    for data in inputs:
        TARGETS[name](data)
