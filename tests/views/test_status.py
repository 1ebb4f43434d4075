"""The words of `status`, from made-up frames."""

from dataclasses import replace

import pytest

from tests.support.story import Story
from tfwatchd.core.snapshot import Outputs
from tfwatchd.views import status, terminal


class Writing(Story):
    suffix = ""

    def _run(self, scene):
        run = super()._run(scene)
        series = tuple(replace(each, file=each.file + self.suffix) for each in run.series)
        return replace(run, files=tuple(each + self.suffix for each in run.files), series=series)


def test_a_gpus_index_does_not_read_as_its_load():
    heads, row = terminal.render(status.document(Story().trains(1).snapshot, (), Outputs())).splitlines()[2:4]
    assert row[heads.index("GPU ID") : heads.index("STATE")].strip() == "#0"


@pytest.mark.parametrize(("suffix", "is_keras"), [(".v2", True), (".0", False)])
def test_only_keras_counts_epochs(suffix, is_keras):
    story = Writing(loss_tag="epoch_loss", rate=1 / 30, log_every=1)
    story.suffix = suffix
    document = status.document(story.trains(seconds=315).snapshot, (), Outputs())
    text, sentence = terminal.render(document), document["verdicts"][0]["sentence"]
    assert ["epoch 10" in text, "30 s per epoch" in text, "30 s per epoch" in sentence] == [is_keras] * 3


def test_with_no_job_it_names_the_log_folders_and_the_missing_one():
    outputs = Outputs(logdirs=("/runs", "/rnus"), missing_logdirs=("/rnus",), discovers=False)
    text = terminal.render(status.document(Story(logs=False, linked=False).trains(1).snapshot, (), outputs))
    assert "No job is running now.\ntfwatchd reads the logs in /runs, /rnus." in text
    assert "The log folder /rnus does not exist." in text
