"""When the engine asks for stacks, and what it makes of them."""

from dataclasses import replace

import pytest

from tests.core.test_ranks import ASLEEP, SPINS
from tests.support.story import MIB, PID, Story
from tfwatchd.core import engine
from tfwatchd.core.frame import Purpose, SourceHealth
from tfwatchd.core.frame.stacks import Blocker, Dump, Profile, StackActivity, StackLocation
from tfwatchd.core.judge import wait_chain
from tfwatchd.core.thresholds import Thresholds


class Sampled(Story):
    """Its stacks source answers each request in the next tick, with `places` or `profile`, or else never."""

    shares_openings = True

    def __init__(self, places=None, profile=None, **scene):
        super().__init__(**scene)
        self.places, self.profile, self.asked = places, profile, []

    def _step(self, frame):
        requests = self.snapshot.requests if self.snapshot else ()
        self.asked += [(self.now, each) for each in requests]
        dumps = [Dump(each.job_key, self.now, self.places) for each in requests if each.pid is None and self.places]
        profiles = [
            Profile(each.job_key, self.now, each.pid, **self.profile) for each in requests if each.pid and self.profile
        ]
        frame = replace(frame, sources=(*frame.sources, SourceHealth("stacks")), dumps=dumps, profiles=profiles)
        return engine.step(self.state, frame, self.thresholds)


def place(pid, doing, top=None, **more):
    return StackLocation(pid, top or pid, doing, **{"within": doing, "stack": doing.value, **more})


def profile(waited, **shares):
    return {"input_wait_ratio": waited, "shares": {StackActivity(name): share for name, share in shares.items()}}


@pytest.mark.parametrize(("gpu", "count"), [(0.95, 2), (0.5, 12), (None, 12)])
def test_a_healthy_job_is_sampled_at_most_once_in_five_minutes(gpu, count):
    story = Sampled(profile=profile(0.3, input_wait=0.3), gpu=gpu).trains(60, sparse=True)
    assert [each.is_routine for _, each in story.asked] == [True] * count
    assert story.snapshot.runs[0].input_wait_ratio == 0.3


def test_a_stalled_job_is_read_once_before_its_alert_and_not_again():
    story = Sampled(places=(place(PID, StackActivity.NETWORK),)).trains(2).mark()
    story.asked.clear()
    assert story.rests(120, sparse=True).alerts == [("firing", "TrainingStalled", "network_wait")]
    assert [(at - story.marked < story.told[0].seconds, each.pid) for at, each in story.asked] == [(True, None)]


def test_a_notebook_that_rests_is_not_read():
    story = Sampled(job_fields=(("purpose", Purpose.NOTEBOOK),)).trains(2)
    story.asked.clear()
    assert story.rests(60, sparse=True).asked == []


@pytest.mark.parametrize("trouble", [lambda story: story.rests(2), lambda story: story.crawls(0.1, 2)])
@pytest.mark.parametrize("flush_every", [1, 10])
def test_stacks_that_never_come_delay_no_alert_by_more_than_four_seconds(trouble, flush_every):
    plain, sampled = (trouble(kind(flush_every=flush_every).trains(3).mark()) for kind in (Story, Sampled))
    assert sampled.alerts == plain.alerts != []
    assert sampled.told[0].seconds <= plain.told[0].seconds + 4


def test_an_earlier_rests_stacks_do_not_explain_the_next():
    story = Sampled(places=(place(PID, StackActivity.NETWORK),)).trains(2).rests(seconds=21).trains(2)
    story.places = None
    assert story.rests(2).alerts == [("firing", "TrainingStalled", "deadlock")]


@pytest.mark.parametrize(
    ("seen", "alert"),
    [
        (None, "InputStarved"),
        (profile(0.8, input_wait=0.8), "InputStarved"),
        (profile(0.01, other=0.99), "TrainingSlow"),
    ],
)
def test_the_sampled_wait_tells_starvation_from_a_slow_step(seen, alert):
    story = Sampled(profile=seen, gpu=None).trains(3).crawls(0.2, 2)
    assert [each.alert for each in story.told] == [alert]


def test_a_slowdowns_sample_is_not_shown_once_it_is_over():
    story = Sampled(profile=profile(0.8, input_wait=0.8)).trains(3).crawls(0.2, 2)
    assert story.snapshot.runs[0].input_wait_ratio == 0.8
    assert not isinstance(story.trains(1).snapshot.runs[0].input_wait_ratio, float)


@pytest.mark.parametrize(
    ("doing", "cause", "mentions_batches"),
    [
        (StackActivity.NETWORK, "network_wait", False),
        (StackActivity.INPUT_WAIT, "collective_hang", False),
        (StackActivity.EXITING, "collective_hang", True),
    ],
)
def test_the_rank_whose_stack_differs_is_the_one_that_is_waited_for(doing, cause, mentions_batches):
    places = tuple(
        place(PID + 10 * rank, doing if rank == 2 else StackActivity.COLLECTIVE, rank=rank) for rank in range(4)
    )
    (told,) = Sampled(places, ranks=4, gpu=None).trains(3).rests(2).told
    assert (told.cause, dict(told.labels)["rank"], "drop_last" in told.remedy) == (cause, "2", mentions_batches)
    assert "3 other ranks wait for it" in told.evidence


def ranks_at(*activities):
    return tuple(place(PID + 10 * rank, StackActivity(doing), rank=rank) for rank, doing in enumerate(activities))


# A call to NCCL returns once it is queued, so a rank waits at its next .item(), which reads as "other".
@pytest.mark.parametrize(
    "activities",
    [
        ("other", "other", "other", "training"),
        ("other", "collective", "collective", "input_wait"),
        ("other", "training", "training", "training"),
        ("saving", "other", "other", "other"),
    ],
)
def test_ranks_whose_gpus_spin_wait_for_the_one_whose_gpu_is_idle(activities):
    story = Sampled(ranks_at(*activities), ranks=4).trains(3)
    (told,) = story.rests(2, **SPINS, odd=((3, ASLEEP),)).told
    assert (told.cause, dict(told.labels)["rank"]) == ("collective_hang", "3")
    assert "3 other ranks wait for it" in told.evidence


@pytest.mark.parametrize(
    ("activities", "rank"),
    [
        (("other", "training", "training", "training"), None),
        (("other", "other", "saving", "other"), "2"),
        (("other", "other", "collective", "other"), "2"),
    ],
)
def test_where_every_gpu_spins_only_a_rank_that_took_another_branch_is_blamed(activities, rank):
    (told,) = Sampled(ranks_at(*activities), ranks=4).trains(3).rests(2, **SPINS).told
    assert (told.cause, dict(told.labels).get("rank")) == ("collective_hang", rank)


def beside_a_busy_rank(seen, **own):
    story = Sampled(profile=seen, ranks=4).trains(3).mark()
    return story.rests(6, **SPINS, odd=((3, ASLEEP | {"main_cores": 1.0, **own}),))


@pytest.mark.parametrize("own", [{}, {"main_cores": 0, "compute_cores": 1.0}], ids=["its main thread", "a proxy"])
def test_a_rank_that_polls_in_a_collective_does_no_work(own):
    (told,) = beside_a_busy_rank(profile(0, collective=1), **own).told
    assert (told.alert, told.cause, dict(told.labels)["rank"]) == ("TrainingStalled", "collective_hang", "3")
    assert told.seconds < 300


@pytest.mark.parametrize(
    ("seen", "own"),
    [
        (None, {}),
        (profile(0, other=1), {}),
        (profile(0, collective=0.9, other=0.1), {}),
        (profile(0, collective=1), {"written": 50 * MIB}),
    ],
)
def test_a_busy_rank_that_may_be_working_is_left_alone(seen, own):
    assert beside_a_busy_rank(seen, **own).alerts == []


@pytest.mark.parametrize(
    ("usual_cores", "seen", "is_blamed"),
    [
        (1.0, None, False),
        (0.3, profile(0.01, other=0.99), False),
        (1.0, profile(0.8, loading=0.8), True),
        (0.3, None, True),
    ],
)
def test_a_main_thread_that_spins_for_its_gpu_is_not_loading(usual_cores, seen, is_blamed):
    story = Sampled(profile=seen, main_cores=usual_cores, compute_cores=0, loader_cores=0).trains(3)
    (told,) = story.crawls(0.2, 3, main_cores=1.0, gpu=0.5).told
    assert (told.cause == "slow_preprocessing") == is_blamed


def test_of_workers_that_wait_for_one_anothers_lock_the_holder_is_the_end():
    waiting = [place(pid, StackActivity.LOCK, 1, blocker=Blocker.FILE_LOCK, other_pid=4, worker=pid) for pid in (2, 3)]
    places = [
        place(1, StackActivity.INPUT_WAIT),
        *waiting,
        place(4, StackActivity.SLEEPING, 1, worker=4),
        place(5, StackActivity.IDLE, 1),
    ]
    assert wait_chain.follow(places, 1).end.pid == 4


def test_a_burst_is_cut_to_end_before_the_alert_is_due():
    story = Sampled(thresholds=Thresholds(slow_seconds=20), gpu=None, log_every=1).trains(1)
    story.asked.clear()
    ((at, request), *_) = story.crawls(0.05, 1).asked
    assert at + request.seconds <= story.told[0].seconds


@pytest.mark.parametrize(("seen", "cause"), [(0.9, "network_wait"), (0.2, "unknown"), (None, "unknown")])
def test_a_job_whose_loading_mostly_waits_for_a_server_is_starved_by_the_network(seen, cause):
    loading = seen and profile(0.95, loading=0.95) | {"network_ratio": seen}
    (told,) = Sampled(profile=loading, gpu=None).trains(3).crawls(0.2, 2).told
    assert (told.alert, told.cause) == ("InputStarved", cause)
