"""One host's verdict on a job that spans several: it pages if it holds the job up, and else only warns."""

from dataclasses import replace
from signal import SIGABRT, SIGKILL

import pytest

from tests.core.test_ranks import ASLEEP, MANY_HOSTS, SPINS
from tests.core.test_stacks import Sampled, place, profile, ranks_at
from tests.support.story import MIB, PID, Story
from tfwatchd.core.frame import MainWait, Purpose, Reason, Unread, Wait
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.stacks import Blocker, StackActivity, StackLocation
from tfwatchd.core.snapshot import RunState

RANKED = (*MANY_HOSTS, ("purpose", Purpose.TRAINER))
SLEEPS = {"main_wait": Wait.TIMER}
POLLS = {"main_wait": Wait.TIMER, "main_cores": 0.0001}
BURNS = {"main_wait": Wait.RUNNING, "main_cores": 1.0}
UNREADABLE = Missing("not supported")
# With NCCL or with Gloo, and with a log or with none.
HOSTS = pytest.mark.parametrize("scene", [{}, {"logs": False}, {"gpu": None}, {"gpu": None, "logs": False}], ids=str)


class OneRank(Sampled):
    """The host has only rank 3."""

    shares_openings = True

    def _job(self, scene):
        return replace(super()._job(scene), rank=3)


def at(doing, within=None, **more):
    return place(PID, StackActivity(doing), within=StackActivity(within or doing), rank=3, **more)


def unseen(pid=PID, **more):
    """The kernel's view alone."""
    return StackLocation(pid, PID, **{"rank": 3, **more})


def trained(places, kind=OneRank, **scene):
    story = kind(job_fields=RANKED, **scene).trains(3).mark()
    story.places = places
    return story


def assert_pages(story, rank="3"):
    (told,) = story.told
    assert (told.alert, told.severity, dict(told.labels)["rank"]) == ("TrainingStalled", "critical", rank)
    assert f"the other ranks wait for rank {rank}" in told.summary
    assert told.seconds <= 80
    assert story.snapshot.jobs[0].waiting_since_wall_time is None


def assert_only_warns(story):
    (told,) = story.told
    labels = dict(told.labels)
    assert (told.alert, told.severity, told.cause) == ("TrainingStalled", "warning", "collective_hang")
    assert (labels["group"], labels.get("rank")) == ("node-1:29500", None)
    assert told.summary.endswith("because it waits for another host.")
    assert 295 <= told.seconds <= 335
    (job,) = story.snapshot.jobs
    assert job.waits_for == "other hosts"
    assert job.waiting_since_wall_time == pytest.approx(story.wall_offset + story.marked, abs=20)


STUCK = {
    "loader on a socket": ((at("network", "loading", blocker=Blocker.SOCKET),), {}),
    "loader that retries": ((at("sleeping", "loading"),), POLLS),
    "worker": ((at("input_wait"), place(PID + 2, StackActivity.LOADING, PID, worker=0)), {}),
    "forward pass on a lock": ((at("training", in_own_code=True),), {"awaited": MainWait.LOCK}),
    "forward pass asleep": ((at("sleeping", "training", in_own_code=True),), SLEEPS),
    "loop on a lock": ((at("lock", "other", in_own_code=True),), {"awaited": MainWait.LOCK}),
    "loop asleep": ((at("sleeping", "other", in_own_code=True),), SLEEPS),
    "no stacks, on a file": ((unseen(blocker=Blocker.FILE),), {}),
    "no stacks, worker": (
        (unseen(), unseen(PID + 2, doing=StackActivity.NETWORK, blocker=Blocker.SOCKET, worker=0)),
        {},
    ),
}
WAITING = {
    "barrier": ((at("collective"),), {"awaited": MainWait.LOCK}),
    "barrier in a loader": ((at("collective", "loading"),), {}),
    "barrier in a save": ((at("collective", "saving"),), {}),
    "backward pass": ((at("training"),), {"awaited": MainWait.LOCK}),
    "handle in a forward pass": ((at("training", in_own_code=True, awaits_a_rank=True),), {}),
    "store": ((at("network", "other", blocker=Blocker.SOCKET, in_own_code=True),), {}),
    "polls": ((at("sleeping", "other", in_own_code=True),), POLLS),
    "polls for a data set": ((at("sleeping", "loading", in_own_code=True, awaits_a_rank=True),), POLLS),
    "shared cache": ((at("lock", "input_wait", blocker=Blocker.FILE_LOCK),), {}),
    "library's lock": ((at("lock", "other"),), {"awaited": MainWait.LOCK}),
    "exit": ((at("exiting"),), {}),
    "no stacks": ((unseen(),), {"awaited": MainWait.LOCK}),
}


@HOSTS
@pytest.mark.parametrize(("places", "state"), STUCK.values(), ids=STUCK)
def test_the_host_whose_only_rank_is_stuck_pages(places, state, scene):
    assert_pages(trained(places, **scene).rests(seconds=90, **state))


@pytest.mark.parametrize("scene", [{}, {"gpu": None, "logs": False}], ids=str)
@pytest.mark.parametrize(("places", "state"), WAITING.values(), ids=WAITING)
def test_a_rank_that_may_wait_for_another_only_warns(places, state, scene):
    assert_only_warns(trained(places, **scene).rests(6, sparse=True, **state))


@pytest.mark.parametrize("logs", [True, False])
@pytest.mark.parametrize("places", [None, ranks_at("other", "training"), ranks_at("other", "input_wait")])
def test_of_two_ranks_the_one_whose_gpu_does_not_spin_is_stuck(places, logs):
    story = trained(places, Sampled, ranks=2, logs=logs)
    assert_pages(story.rests(seconds=90, **SPINS, odd=((1, ASLEEP),)), rank="1")


@pytest.mark.parametrize("places", [None, ranks_at("other", "other"), ranks_at("other", "collective")])
def test_ranks_whose_gpus_spin_blame_neither_a_gpu_nor_each_other(places):
    story = trained(places, Sampled, ranks=2).rests(6, sparse=True, **SPINS)
    assert_only_warns(story)
    assert "spins" not in story.told[0].evidence


def test_under_gloo_a_rank_in_its_forward_pass_holds_up_one_in_its_backward_pass():
    backward, _ = ranks_at("training", "training")
    forward = place(PID + 10, StackActivity.TRAINING, rank=1, stack="forward", in_own_code=True)
    story = trained((backward, forward), Sampled, ranks=2, gpu=None)
    assert_pages(story.rests(seconds=90, awaited=MainWait.LOCK), rank="1")


def test_a_page_keeps_its_words_when_its_rank_stirs():
    story = trained(STUCK["worker"][0], gpu=None, logs=False).rests(6, sparse=True).rests(seconds=15, main_cores=0.01)
    (incident,) = story.snapshot.incidents
    assert "wait for rank 3" in incident.current.summary


def test_a_local_leader_that_polls_while_the_others_spin_is_waiting():
    assert_only_warns(trained(None, Sampled, ranks=2).rests(6, sparse=True, **SPINS, odd=((0, ASLEEP | POLLS),)))


def test_a_rank_that_polls_once_a_minute_is_waiting():
    story = trained((at("sleeping", "other", in_own_code=True),))
    for _ in range(4):
        story.rests(seconds=57, **SLEEPS).rests(seconds=3, **POLLS)
    assert story.alerts == []


def test_a_light_job_that_is_caught_in_its_loader_is_not_stuck():
    light = {"gpu": None, "logs": False, "main_cores": 0.01, "compute_cores": 0, "loader_cores": 0}
    assert OneRank((at("sleeping", "loading"),), job_fields=RANKED, **light).trains(4).alerts == []


@pytest.mark.parametrize("work", ["saving", "evaluating"])
@pytest.mark.parametrize("state", [SLEEPS, {"written": 50 * MIB}, BURNS], ids=["quiet", "writes", "computes"])
def test_a_rank_that_saves_or_evaluates_raises_nothing_and_does_not_wait(work, state):
    story = trained((at("sleeping", work, in_own_code=True),))
    story.profile = profile(Missing("no training"), **{work: 1}) | {"steady_ratio": 1}
    assert story.rests(9, sparse=True, **state).alerts == []
    assert story.snapshot.jobs[0].waiting_since_wall_time is None


def test_a_rank_that_writes_slowly_under_any_name_is_saving():
    story = trained((at("sleeping", "other", in_own_code=True),)).rests(9, sparse=True, **POLLS, written=10_000)
    assert (story.alerts, story.snapshot.jobs[0].waits_for) == ([], "its save")


def test_another_hosts_long_saves_become_a_habit_that_delays_no_page():
    story = trained((at("collective"),), gpu=None)
    for _ in range(2):
        story.rests(6).trains(3)
    story.told.clear()
    assert story.rests(6).trains(3).alerts == []
    story.places = STUCK["worker"][0]
    assert_pages(story.mark().rests(seconds=90))


@HOSTS
def test_the_page_ends_when_the_rank_works_again_and_its_next_hang_pages_too(scene):
    story = trained(STUCK["loader on a socket"][0], **scene).rests(seconds=90).trains(3).rests(seconds=90)
    assert [status for status, _, _ in story.alerts] == ["firing", "resolved", "firing"]


@HOSTS
def test_a_rank_that_crashes_pages_whether_or_not_it_logs_or_has_a_gpu(scene):
    (told,) = trained(None, **scene).exits(1 << 8, reason=Reason.EXCEPTION).told
    assert (told.alert, told.severity) == ("TrainingDied", "critical")


def test_a_loader_that_loops_pages():
    story = trained(None, profile=profile(1, loading=1)).rests(5, **BURNS)
    assert [(told.severity, told.cause) for told in story.told] == [("critical", "busy_loop")]


@pytest.mark.parametrize("logs", [True, False])
@pytest.mark.parametrize("gpu", [0.0, UNREADABLE], ids=["idle", "unreadable"])
@pytest.mark.parametrize(
    "seen", [profile(0, collective=1), profile(0, other=1) | {"steady_ratio": 1}], ids=["c", "item"]
)
def test_a_busy_rank_that_stays_at_one_line_waits_even_before_its_first_step(seen, gpu, logs):
    story = OneRank(profile=seen, job_fields=RANKED, gpu=gpu, logs=logs).rests(3, **BURNS)
    assert [(job.state, job.waits_for) for job in story.snapshot.jobs] == [(RunState.WAITING, "other hosts")]
    assert_only_warns(story.rests(3, **BURNS))


def test_a_rank_with_no_log_is_seen_to_leave_its_line():
    story = OneRank(profile=profile(0, collective=1), job_fields=RANKED, gpu=UNREADABLE, logs=False).rests(6, **BURNS)
    story.profile = profile(0, training=1) | {"steady_ratio": 0.3}
    assert story.trains(5, **BURNS).snapshot.jobs[0].waits_for == ""


@pytest.mark.parametrize(("steady", "state"), [(0.9, {}), (1, {"leak": MIB}), (1, {"read": 50 * MIB})])
def test_a_busy_rank_that_gets_somewhere_does_not_wait(steady, state):
    story = trained(None, profile=profile(0, other=1) | {"steady_ratio": steady}).rests(6, **BURNS, **state)
    assert (story.snapshot.jobs[0].waits_for, [told for told in story.told if "Stalled" in told.alert]) == ("", [])


@pytest.mark.parametrize(
    ("seen", "severity"),
    [(profile(0, collective=1), "critical"), (profile(0, other=1) | {"steady_ratio": 1}, "warning")],
)
def test_on_one_host_ranks_that_poll_beside_idle_gpus_are_stalled(seen, severity):
    (told,) = Sampled(profile=seen, ranks=2).trains(3).rests(5, **BURNS).told
    assert (told.alert, told.severity) == ("TrainingStalled", severity)


@pytest.mark.parametrize(
    ("fields", "status", "reason", "lost_a_peer", "severity"),
    [
        (MANY_HOSTS, 1 << 8, Reason.EXCEPTION, False, "critical"),
        (MANY_HOSTS, 1 << 8, Reason.EXCEPTION, True, "warning"),
        (MANY_HOSTS, SIGABRT, Reason.COLLECTIVE_TIMEOUT, True, "warning"),
        (MANY_HOSTS, SIGKILL, Reason.EXCEPTION, True, "critical"),
        ((), SIGABRT, Reason.COLLECTIVE_TIMEOUT, True, "critical"),
    ],
)
def test_only_the_host_with_the_first_error_pages(fields, status, reason, lost_a_peer, severity):
    story = Story(job_fields=fields).trains(3).exits(status, reason=reason, lost_a_peer=lost_a_peer)
    (told,) = story.told
    assert (told.alert, told.severity, dict(told.labels)["reason"] == "collective_timeout") == (
        "TrainingDied",
        severity,
        reason is Reason.COLLECTIVE_TIMEOUT,
    )
    assert ("another host failed first" in told.summary) == (severity == "warning")
    assert story.snapshot.runs[0].state is RunState.DIED


@pytest.mark.parametrize(("kind", "advice"), [(OneRank, []), (Sampled, ["no_progress"])])
def test_only_the_host_with_the_first_rank_is_advised_to_print(kind, advice):
    class Silent(kind):
        def _step(self, frame):
            return super()._step(replace(frame, unread=(Unread(PID, "train.py", "", True),)))

    story = Silent(job_fields=RANKED, logs=False, ranks=2 * (kind is Sampled)).trains(1)
    assert [each.name for each in story.snapshot.advice] == advice
