"""The figures of public recordings of eight H100s, which tests.gpu.telemetry replays whole."""

import gzip

import pytest

from tests.gpu import telemetry
from tests.gpu.telemetry import GPUS, IDLE, USUAL_WAIT, Sample
from tests.support.story import Story


def played(*stretches):
    story = Story(ranks=GPUS)
    for count, tick in stretches:
        for _ in range(count):
            telemetry.play(story, tick)
    return story


@pytest.mark.parametrize(
    ("training", "wait"),
    [
        pytest.param(Sample(689, 100), USUAL_WAIT, id="DDP at its power cap"),
        pytest.param(Sample(418, 99), USUAL_WAIT, id="tensor and pipeline parallel"),
        pytest.param(Sample(553, 91), Sample(157, 100), id="with no counters"),
        pytest.param(
            Sample(186, 13, (5.078, 0.09, 0.057, 0.039)), USUAL_WAIT._replace(watts=128), id="FSDP with CPU offload"
        ),
    ],
)
def test_a_job_raises_nothing_until_a_rank_hangs(training, wait):
    story = played((40, [training] * GPUS))
    assert story.alerts == []
    told = telemetry.hang(story, wait)
    assert (told.cause, dict(told.labels)["rank"], told.seconds <= 66) == ("collective_hang", "7", True)


def test_a_save_of_54_seconds_beside_seven_spinning_gpus_raises_nothing():
    trains = 30, [Sample(553, 91)] * GPUS
    saves = 18, [Sample(142, 16), *[Sample(152, 100)] * (GPUS - 1)]
    assert played(trains, saves, trains, saves, trains).alerts == []


def test_a_job_that_saves_at_each_step_is_quiet_and_power_alone_shows_its_hang_only_late():
    saves = 3, [Sample(142, 11), *[Sample(150, 100)] * (GPUS - 1)]
    steps = 1, [Sample(175, 40), *[Sample(175, 100)] * (GPUS - 1)]
    story = played(*[saves, steps] * 15)
    assert story.alerts == []
    assert telemetry.hang(story, Sample(150, 100)).seconds <= 1860


def test_both_forms_of_recording_are_read(tmp_path):
    forms = {
        "timestamp, power.draw [W], utilization.gpu [%]": "2025/01/01 00:00:00.5, 120.00 W, 0 %",
        f"timestamp,phase,gpu,{','.join(telemetry.DCGM)}": "5.5,steady,{},120,0,0,0,0,0",
    }
    for header, row in forms.items():
        path = tmp_path / "idle.csv.gz"
        path.write_bytes(gzip.compress("\n".join([header, *map(row.format, range(GPUS))]).encode()))
        assert [(gpu, sample[:2]) for _, gpu, sample in telemetry.read(path)] == [(at, IDLE[:2]) for at in range(GPUS)]
