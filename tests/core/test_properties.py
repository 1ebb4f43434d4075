"""What must hold of every story."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.test_judge import explained
from tests.core.test_slowed import SWAPS
from tests.support.story import Story
from tfwatchd.core.frame import MainWait, Wait
from tfwatchd.core.frame.missing import Missing
from tfwatchd.store import states
from tfwatchd.views import explanations

few = settings(max_examples=8)
jobs = st.fixed_dictionaries(
    {
        "gpu": st.sampled_from([0.95, 0.6, None, Missing("MIG")]),
        "rate": st.sampled_from([2, 6, 20]),
        "log_every": st.sampled_from([1, 6, 30]),
        "flush_every": st.sampled_from([1, 5]),
        "main_cores": st.sampled_from([0.1, 0.3, 1.0]),
        "loader_process": st.booleans(),
    }
)
rates = st.one_of(st.floats(0, 4), st.sampled_from([0, 1e-9, 1e12]))
anything = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(["main_cores", "compute_cores", "loader_cores", "run_queue_cores", "faults", "read"], rates),
        **dict.fromkeys(["closed", "deleted", "frozen", "linked", "logs"], st.booleans()),
        "rate": st.sampled_from([0, 0.01, 6, 50]),
        "gpu": st.sampled_from([0.0, 0.02, 1.0, None, Missing("MIG")]),
        "queue": st.floats(),
        "loss": st.floats(),
        "tags": st.tuples(st.tuples(st.sampled_from(["data_time", "val_loss"]), st.floats(width=32))),
        "ranks": st.sampled_from([0, 2]),
        "main_wait": st.sampled_from(Wait),
        "awaited": st.sampled_from(MainWait),
        "down": st.tuples(st.sampled_from(["logs", "processes", "nvml"])),
    },
)
blocked = st.sampled_from([{}, {"main_wait": Wait.STOPPED}, {"loader_wait": Wait.STORAGE}])
idle = st.one_of(blocked, st.just({"main_cores": 0.003, "main_wait": Wait.TIMER}))


def starve(story, seconds, share=0.2, how=(("loader_cores", 1),)):
    return story.crawls(share, seconds=seconds, **dict(how))


@settings(max_examples=30)
@given(jobs, st.lists(st.tuples(st.sampled_from([3, 15, 45]), anything), max_size=6))
def test_no_story_raises_an_exception_and_each_can_be_explained_and_stored(job, parts):
    story = Story(**job).trains(seconds=30)
    for seconds, how in parts:
        list(explanations.lines(explanations.document(story.trains(seconds=seconds, **how).snapshot)["jobs"]))
    assert states.unpack(states.pack(story.state)).verdicts == story.state.verdicts


@few
@given(jobs, st.sampled_from([3, 21, 120]), idle)
def test_a_job_that_does_no_work_alerts_within_the_time_that_explain_gave(job, trained_seconds, how):
    story = Story(**job).trains(seconds=trained_seconds).rests(seconds=24, **how)
    told = explained(story)
    if told["alert_after_seconds"] is None:  # a stated limit: it polls, and nothing shows how it looks when it trains
        assert (story.snapshot.runs[0].step, isinstance(job["gpu"], float), how["main_cores"]) == (None, False, 0.003)
        return
    left = told["alert_after_seconds"] - told["phase_seconds"]
    assert left <= 1800
    assert [alert for _, alert, _ in story.rests(seconds=left + 3, **how).alerts] == ["TrainingStalled"]


@few
@given(jobs, st.sampled_from([0.1, 0.25]), st.sampled_from([{"loader_cores": 1}, SWAPS]), st.integers(0, 90))
def test_a_lasting_fault_never_resolves_though_the_job_evaluates(job, share, how, evaluation_seconds):
    story = starve(Story(**job).trains(1), 150, share, how).trains(seconds=evaluation_seconds, rate=0)
    assert [status for status, _, _ in starve(story, 120, share, how).alerts] == ["firing"]


@few
@given(jobs, st.one_of(idle, st.none()), st.integers(100, 200), blocked)
def test_no_past_fault_delays_a_later_alert(job, past, seconds, how):
    plain, marred = Story(**job).trains(2), Story(**job).trains(2)
    starve(marred, seconds) if past is None else marred.rests(seconds=seconds, **past)
    first, second = (each.trains(2).mark().rests(seconds=90, **how).told[-1] for each in (plain, marred))
    assert (second.incident.status, second.alert) == ("firing", "TrainingStalled")
    assert second.seconds <= first.seconds + 3  # a tick, since its processes are not read in each
