"""Who resolves a crash, and which ends are reported when the evidence is thin."""

import math
import signal
from dataclasses import fields, replace

import pytest

from tests.store.test_recordings import Recorded
from tests.support.story import MIB, RUN, Story, once
from tfwatchd.core import restore
from tfwatchd.core.frame import Exit, JobReading, Owner, Point, Reason, Role, RunReading, Series
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.runs import Meaning
from tfwatchd.store import states

CRASH = once("TrainingDied", "crashed")
UNSEEN = Missing("an old kernel")


def job(**facts):
    """Without the facts that a frame has no place for, so that a story can be told to any release."""
    names = {field.name for field in fields(JobReading)}
    facts = {"name": "train.py in sweep", "command_digest": "first", **facts}
    return {"job_fields": tuple((name, value) for name, value in facts.items() if name in names)}


def ends(story, status, **facts):
    names = {field.name for field in fields(Exit)}
    return story.exits(status, **{name: value for name, value in facts.items() if name in names})


def severities(story):
    return [told.severity if hasattr(told, "severity") else told.alert.severity for told in story.told]


class Amended(Story):
    """`amend` changes each frame on its way to the rules."""

    def amend(self, frame):
        return frame

    def _step(self, frame):
        return super()._step(self.amend(frame))

    def restarts_the_daemon(self):
        self.state = restore.resume(self.state, [], self.now, lambda _: self.scene.linked, lambda _: True)
        return self


class Printing(Amended):
    """A job with no GPU, whose only log is its console."""

    def __init__(self, **scene):
        super().__init__(gpu=None, **scene)
        self.reread_step = None

    def amend(self, frame):
        if not frame.jobs:
            return replace(frame, runs=())
        (reading,) = frame.jobs
        steps = [point._replace(value=1) for series in frame.runs[0].series for point in series.points]
        if self.reread_step:
            steps = [Point(frame.wall_time, self.reread_step, 1)]
            self.reread_step = None
        series = (Series("line", "out", Meaning(Role.STEP), tuple(steps), len(steps) - 1, "console"),) if steps else ()
        run = RunReading("", ("out",), series, job_key=reading.key, has_events=False)
        reading = replace(reading, open_runs=(), files=(), other_files=("out",), has_steps=True)
        return replace(frame, runs=(run,), jobs=(reading,))


def crashed(kind=Story, **facts):
    return kind(**job(**facts)).trains(seconds=15).exits(1 << 8).rests(seconds=6)


@pytest.mark.parametrize("digest", ["first", "second"])
def test_a_trial_in_the_next_folder_leaves_a_crash_firing(digest):
    story = crashed().restarts(0, "/runs/next").trains(seconds=30, **job(command_digest=digest))
    assert story.alerts == CRASH[:1]


def test_the_job_resolves_its_crash_in_the_same_run_even_with_other_arguments():
    assert crashed().restarts(0).trains(seconds=9, **job(command_digest="resumed")).alerts == CRASH


@pytest.mark.parametrize(("wrapper", "count"), [("7", 2), ("8", 1)])
def test_a_restart_by_exec_resolves_a_crash_from_a_new_folder(wrapper, count):
    story = crashed(wrapper_key="7").restarts(0, "/runs/version_1").trains(seconds=9, **job(wrapper_key=wrapper))
    assert story.alerts == CRASH[:count]


@pytest.mark.parametrize(("first", "second", "count"), [("a", "a", 2), ("a", "b", 1), ("", "", 1)])
def test_a_job_that_only_prints_is_known_again_by_its_command(first, second, count):
    story = crashed(Printing, command_digest=first).restarts(0).trains(seconds=30, **job(command_digest=second))
    assert story.alerts == CRASH[:count]


def test_a_trainer_that_shared_the_run_all_along_leaves_the_crash_firing():
    story = Story(**job()).trains(seconds=30)
    started = story.started
    story.exits(1 << 8).restarts(story.step)
    story.started = started
    assert story.trains(seconds=30).alerts == CRASH[:1]


def test_a_restart_on_another_host_resolves_the_crash_through_its_run():
    assert crashed().trains(seconds=9).alerts == CRASH


def test_a_stall_outlasts_a_restart_of_the_daemon_for_as_long_as_its_job_is_not_found_again():
    story = Amended().trains(minutes=1).rests(seconds=45).restarts_the_daemon()
    if hasattr(story.snapshot.frame, "unfound_jobs"):
        story.amend = lambda frame: replace(frame, unfound_jobs=() if frame.jobs else ("100-0",))
    story.rests(minutes=2, linked=False, logs=False).rests(seconds=30, logs=False).rests(seconds=30)
    assert story.alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.trains(seconds=30).alerts == once("TrainingStalled", "deadlock")


@pytest.mark.parametrize(
    ("scene", "trouble", "alert"),
    [
        ({"logs": False}, {"gpu": 0.0, "main_cores": 0, "compute_cores": 0, "loader_cores": 0}, "TrainingStalled"),
        ({}, {"loss": math.nan}, "LossNotFinite"),
        ({}, {"rate": 1}, "TrainingSlow"),
        ({}, {"leak": 16 * MIB}, "OutOfMemorySoon"),
        ({}, {"disk_fill": 200 * MIB}, "DiskFullSoon"),
        ({}, {"gpu_fields": (("fault", "it needs a reset"),)}, "GpuFault"),
    ],
)
def test_no_alert_is_resolved_by_a_restart_whose_sources_start_late(scene, trouble, alert):
    story = Amended(**scene).trains(minutes=1).trains(minutes=4, **trouble).restarts_the_daemon()
    story.trains(seconds=9, **{**trouble, "linked": False, "logs": False, "down": ("nvml",)})
    story.trains(seconds=6, **trouble, down=("nvml",)).trains(minutes=1, **trouble)
    assert [(status, name) for status, name, _ in story.alerts] == [("firing", alert)]


def test_a_job_is_stored_as_soon_as_it_is_found_and_forgotten_as_soon_as_it_has_finished(tmp_path):
    story = Recorded(tmp_path, linked=False, logs=False).rests(seconds=9)
    stored = []
    story.writer.put = lambda table, key, row: stored.append(list(states.unpack(row[1]).jobs))
    story.restarts(0).trains(seconds=9, logs=True).exits(0)
    assert stored == [["100-1"], []]


def test_a_console_that_is_read_again_after_a_restart_resolves_no_stall():
    story = Printing().trains(minutes=1).rests(seconds=45).restarts_the_daemon()
    story.reread_step = 60
    assert story.rests(seconds=30).alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.trains(seconds=9).alerts == once("TrainingStalled", "deadlock")


def test_a_container_whose_files_go_before_its_process_has_died_and_is_not_blind():
    story = Amended().trains(seconds=30).trains(seconds=30, rate=0)
    gone = Missing("its root has gone")
    story.amend = lambda frame: replace(frame, jobs=tuple(replace(job, shared_memory=gone) for job in frame.jobs))
    assert story.trains(seconds=6, rate=0, deleted=True).exits(1 << 8).alerts == CRASH[:1]


def missed(story, reboots=False, **facts):
    story.scene = replace(story.scene, linked=False)
    story.now += 100
    if reboots:
        story.state = restore.after_a_reboot(story.state)
    story.restarts_the_daemon()
    return ends(story, UNSEEN, was_missed=True, **facts)


@pytest.mark.parametrize("kind", [Amended, Printing])
@pytest.mark.parametrize("reboots", [False, True])
def test_a_job_that_ended_while_the_daemon_was_down_is_reported_once(kind, reboots):
    story = missed(kind().trains(seconds=15).oom_kills(), reboots)
    story.restarts_the_daemon().rests(seconds=75)
    assert (story.alerts, severities(story)) == ([("firing", "TrainingDied", "unknown")], ["warning"])
    assert "ended while tfwatchd was not running" in story.told[0].evidence
    assert "step 90 was the last logged" in story.told[0].evidence


def test_a_job_that_finished_while_the_daemon_was_down_is_not():
    assert missed(Amended().trains(seconds=15), made_last_step=True).alerts == []


def traceback(seconds_ago=0, is_last=True):
    return {"raised_wall_time": 1.8e9 + 30 - seconds_ago, "ends_in_traceback": is_last, "reason": Reason.EXCEPTION}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (traceback(), ["critical"]),
        (traceback(is_last=False), ["warning"]),
        ({**traceback(), "made_last_step": True}, ["warning"]),
        ({"made_last_step": False}, ["warning"]),
        ({**traceback(is_last=False), "made_last_step": True}, []),
        (traceback(seconds_ago=20), []),
        ({"made_last_step": False, "asked_to_stop": True}, []),
        ({"made_last_step": True}, []),
        ({}, []),
    ],
)
def test_with_no_exit_status_only_a_traceback_at_the_very_end_pages(facts, expected):
    story = ends(Story().trains(seconds=30), UNSEEN, **facts)
    assert severities(story) == expected
    assert [(run.path, run.state) for run in story.snapshot.runs] == [
        (RUN, "died" if "critical" in expected else "ended")
    ]


def test_a_job_that_finished_unseen_is_not_blamed_for_another_programs_oom_kill():
    assert ends(Story().trains(seconds=15).oom_kills(), UNSEEN, made_last_step=True).alerts == []


@pytest.mark.parametrize(
    ("owner", "survives_sigterm", "severity"),
    [
        (Owner(slurm_job="7"), False, "critical"),
        (Owner(slurm_job="7"), True, "warning"),
        (Owner(container="0123456789ab"), False, "warning"),
    ],
)
def test_sigkill_under_a_scheduler_is_reported_unless_the_job_was_asked_to_stop(owner, survives_sigterm, severity):
    scene = job(scheduled=True, owner=owner, survives_sigterm=survives_sigterm)
    assert severities(Story(**scene).trains(seconds=9).exits(signal.SIGKILL)) == [severity]
    assert Story(**scene).trains(seconds=9).exits(signal.SIGKILL, asked_to_stop=True).alerts == []


@pytest.mark.parametrize(
    ("on_terminal", "status", "reason", "severity"),
    [
        (True, 1 << 8, None, "warning"),
        (True, 1 << 8, Reason.EXCEPTION, "critical"),
        (True, 2 << 8, None, "critical"),
        (True, signal.SIGSEGV, None, "critical"),
        (False, 1 << 8, None, "critical"),
    ],
)
def test_an_unexplained_exit_1_on_a_terminal_is_a_warning(on_terminal, status, reason, severity):
    story = Story(**job(on_terminal=on_terminal)).trains(seconds=9).exits(status, reason=reason)
    assert severities(story) == [severity]
