"""A text log that counts only epochs is told in epochs, on screens and in alerts."""

from dataclasses import replace

import pytest

from tests.support.commands import tfwatchd
from tests.support.story import Story
from tfwatchd.core.snapshot import Outputs
from tfwatchd.formats import tables
from tfwatchd.formats.console import log as console
from tfwatchd.formats.format import Options
from tfwatchd.formats.tags import WORK
from tfwatchd.formats.tail import Tail
from tfwatchd.views import status

LOGS = [
    (tables, "log.csv", "epoch,accuracy,loss\n", "{},0.5,1.5\n", "epoch"),
    (tables, "log.csv", "epoch,step,loss\n", "0,{},1.5\n", "step"),
    (console, "train.log", "", "epoch {} loss 1.5\n", "epoch"),
    (console, "train.log", "", "epoch 1 step {} loss 1.5\n", "step"),
]


@pytest.mark.parametrize(("log_format", "name", "header", "row", "unit"), LOGS)
def test_the_log_says_what_it_counts(tmp_path, log_format, name, header, row, unit):
    (path := tmp_path / name).write_text(header + "".join(map(row.format, range(1, 10))))

    series = Tail(str(path), "", Options(), log_format).poll()
    assert {each.meaning.counts_epochs for each in series if each.tag != WORK} == {unit == "epoch"}
    assert f"Went from {unit} " in tfwatchd("inspect", path)[1]


class ByEpoch(Story):
    def _run(self, scene):
        run = super()._run(scene)
        series = (replace(each, meaning=replace(each.meaning, counts_epochs=True)) for each in run.series)
        return replace(run, series=tuple(series))


def test_status_and_a_stall_name_the_epoch():
    story = ByEpoch(rate=1 / 30, log_every=1).trains(seconds=315)
    assert status.document(story.snapshot, (), Outputs())["runs"][0]["step_unit"] == "epoch"
    assert "epoch 10 was the last logged" in story.rests(10).snapshot.incidents[0].finding.evidence


def test_a_loss_that_is_nan_names_the_epoch():
    story = ByEpoch(rate=1 / 30, log_every=1).trains(seconds=315).trains(10, loss=float("nan"))
    assert "Resume from before epoch 11 " in story.snapshot.incidents[0].finding.remedy
