"""The comparison with DCGM, on the stand-in driver and a script that prints as `dcgmi dmon` does."""

import os

import pytest

from tests.gpu import dcgm
from tests.sources.test_gpus import keeps_busy


@pytest.mark.parametrize(
    ("row", "results"),
    [("0.905 0.390 0.300", [True] * 3), ("0.450 0.390 0.300", [False, True, True]), ("N/A N/A N/A", [])],
)
def test_a_figure_that_differs_fails_and_no_figure_is_no_result(driver, tmp_path, monkeypatch, row, results):
    script = tmp_path / "dcgmi"
    script.write_text("#!/bin/sh\necho '#Entity SMACT TENSO DRAMA'\n" + f"echo 'GPU 0   {row}'\n" * 4)
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(dcgm, "SAMPLES", 2)
    monkeypatch.setattr(dcgm, "SAMPLE_SECONDS", 0.2)
    driver.set("gpu0", gpm=1)
    keeps_busy(driver, (-5, 600, 1))
    assert list(dcgm.compare(0)) == results
