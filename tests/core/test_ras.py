"""When the engine asks NCCL's RAS, and what it says of the answers."""

from dataclasses import replace
from itertools import count, cycle

import pytest

from tests.core.test_ranks import ASLEEP, MANY_HOSTS, SPINS
from tests.support.story import Story
from tfwatchd.core import engine
from tfwatchd.core.frame import Frame
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.ras import Lag, Laggard, RasAnswer
from tfwatchd.store import codec
from tfwatchd.views import explanations

FIFTH = Laggard(5, 8, "10.0.0.2", 4242, 700)
SILENT = replace(FIFTH, launched_total=None)
NAMED = "NCCL reports that rank 5 of 8 (pid 4242 on 10.0.0.2)"


class Asked(Story):
    """Each request is answered in the next tick, by way of a recording's form."""

    def __init__(self, lags, **scene):
        super().__init__(**{"ranks": 2, "job_fields": MANY_HOSTS, **scene})
        self.lags, self.asked = lags, 0

    def _step(self, frame):
        if job := self.snapshot and self.snapshot.ras_request:
            self.asked += 1
            frame = replace(frame, ras=(RasAnswer(job.key, self.now, next(self.lags)),))
            frame = codec.decode(Frame, codec.encode(frame))
        return engine.step(self.state, frame, self.thresholds)

    @property
    def sentence(self):
        return explanations.document(self.snapshot)["jobs"][0]["sentence"]


def hung(lags):
    return Asked(lags).trains(minutes=2).mark().rests(minutes=11, sparse=True, **SPINS)


@pytest.mark.parametrize(
    ("lag", "words"),
    [
        (Lag(FIFTH, 1), "is behind"),
        (Lag(FIFTH, 4), "is behind, like 3 more"),
        (Lag(SILENT, 1), "does not answer"),
        (Lag(replace(SILENT, is_dead=True), 1), "is dead"),
    ],
)
def test_the_waiting_host_names_the_rank_and_its_host(lag, words):
    story = hung(cycle([lag]))
    (told,) = story.told
    assert (told.cause, told.severity) == ("collective_hang", "warning")
    assert told.summary.endswith(f"{NAMED} {words}.")
    assert story.sentence.endswith(f"{NAMED} {words}.")
    assert story.asked < 20


@pytest.mark.parametrize(
    ("lags", "words"),
    [
        (lambda: cycle([Lag()]), "NCCL reports no rank that stays behind."),
        (lambda: (Lag(replace(FIFTH, launched_total=at), 1) for at in count()), "no rank that stays behind."),
        (lambda: cycle([Missing("timed out")]), "NCCL's RAS cannot say which rank is behind: timed out."),
    ],
    ids=["equal counts", "counts that move", "no answer"],
)
def test_with_no_rank_to_name_the_same_alert_comes_at_the_same_time(lags, words):
    story = hung(lags())
    (told,), (named,) = story.told, hung(cycle([Lag(FIFTH, 1)])).told
    assert (told.seconds, told.cause, told.severity, told.labels) == (
        named.seconds,
        named.cause,
        named.severity,
        named.labels,
    )
    assert "NCCL reports" not in told.summary + told.evidence
    assert story.sentence.endswith(words)


def test_one_answer_names_nobody_and_none_outlasts_its_wait():
    story = Asked(cycle([Lag(FIFTH, 1)])).trains(minutes=2).rests(seconds=30, **SPINS)
    assert (story.asked, NAMED in story.sentence) == (1, False)
    assert NAMED in story.rests(seconds=21, **SPINS).sentence
    assert "NCCL" not in story.trains(minutes=1).sentence
    assert ("NCCL" in story.rests(seconds=15, **SPINS).sentence, story.alerts) == (False, [])


def test_a_job_that_trains_or_works_or_has_no_ranks_is_not_asked():
    working = ((0, ASLEEP | {"main_cores": 1.0}),)
    assert Asked(iter(())).trains(minutes=3).rests(minutes=2, **SPINS, odd=working).asked == 0
    assert Asked(iter(()), ranks=0, job_fields=()).trains(minutes=2).rests(minutes=2).asked == 0


def test_a_page_for_ranks_that_all_spin_on_one_host_has_the_rank_in_its_evidence():
    story = Asked(cycle([Lag(FIFTH, 1)]), job_fields=()).trains(minutes=2).rests(seconds=90, **SPINS)
    assert [(told.severity, NAMED in told.evidence) for told in story.told] == [("critical", True)]
