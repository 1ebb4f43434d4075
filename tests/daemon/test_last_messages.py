"""What a person and a program are told when a job ends."""

import html
import math
import signal
import threading

import pytest

from tests.support.receiver import Receiver
from tests.support.story import Story
from tests.support.waiting import wait_for
from tfwatchd.core import engine
from tfwatchd.core.frame import Owner, Reason
from tfwatchd.core.frame.missing import UNREAD
from tfwatchd.daemon import receivers
from tfwatchd.daemon.journal import Journal, Tick
from tfwatchd.daemon.settings import Settings
from tfwatchd.notify.kinds import KINDS

EXIT_1 = 1 << 8
NAMED = {"job_fields": (("name", "llama-sft"), ("owner", Owner("ada")))}


class Told(Story):
    def __init__(self, folder, servers, keys, silences, **scene):
        super().__init__(**NAMED, **scene)
        self.chat, self.program = servers
        tables = [{"url": self.chat.url, "kind": "slack", **keys}, {"url": self.program.url, **keys}]
        self.settings = Settings(
            state_dir=str(folder),
            receivers=receivers.named(list(map(receivers.of_table, tables))),
            silences=receivers.silences(silences),
            group_seconds=0,
        )
        self.journal = Journal(self.settings, "")

    def _step(self, frame):
        after, snapshot, transitions = engine.step(self.state, frame, self.thresholds)
        self.journal.add(Tick(self.state, after, snapshot, transitions, self.settings, {}))
        return after, snapshot, transitions

    def read(self):
        done = threading.Event()
        self.journal._work.put(done.set)
        assert done.wait(60)
        wait_for(lambda: not any(receiver.waiting for receiver in self.journal.report().receivers))
        blocks = (message["blocks"][:-1] for message in self.chat.messages)
        return [html.unescape("\n".join(block["text"]["text"] for block in each)) for each in blocks]

    @property
    def resolutions(self):
        return [alert["annotations"]["resolution"] for alert in self.program.alerts if alert["status"] == "resolved"]


@pytest.fixture
def told(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "slack", KINDS["slack"]._replace(spacing_seconds=0))
    servers = Receiver(), Receiver()
    stories = []

    def begin(keys=None, silences=(), **scene):
        stories.append(Told(tmp_path, servers, keys or {}, list(silences), **scene))
        return stories[0].trains(seconds=30)

    yield begin
    for closing in (stories[0].journal, *servers):
        closing.close()


def test_a_death_is_one_message_to_a_person_and_two_to_a_program_and_never_turns_green(told):
    story = told({"accounts": True}, save_every=300).trains(minutes=1).exits(EXIT_1, reason=Reason.GPU_OOM)
    (message,) = story.rests(minutes=16, sparse=True).read()
    assert "died at step 540, after 90 s: out of GPU memory." in message
    assert "Last loss 0.5. The newest checkpoint is from step 300, so 42 s of work is lost." in message
    assert ("Try: Use a smaller batch" in message, "Time lost" in message) == (True, False)
    assert sorted(alert[:2] for alert in story.program.story) == [
        ("firing", "JobEnded"),
        ("firing", "TrainingDied"),
        ("resolved", "TrainingDied"),
    ]
    assert story.resolutions == ["job_ended"]


def test_a_death_turns_green_when_the_job_trains_again(told):
    story = told().exits(EXIT_1).restarts(100).trains(seconds=30)
    assert (["Resolved" in message for message in story.read()], story.resolutions) == ([False, True], ["recovered"])


def test_a_sweeps_next_trial_is_no_recovery(told):
    story = told().exits(EXIT_1).restarts(0, "/runs/next").trains(minutes=16, sparse=True)
    assert (len(story.read()), story.resolutions) == (1, ["job_ended"])


def test_whoever_was_told_of_a_nan_is_told_that_the_job_ended_so(told):
    story = told().trains(seconds=30, loss=math.nan).exits(0)
    _, last = story.read()
    assert ("ended with a NaN loss at step 360" in last, "not finite from step 186" in last) == (True, True)
    assert ([alert[1] for alert in story.program.story], story.resolutions) == (["LossNotFinite"] * 2, ["job_ended"])


def test_a_stall_that_is_ended_says_so_with_the_time_that_it_lost(told):
    _, last = told().trains(seconds=30).rests(minutes=3).exits(signal.SIGTERM).read()
    assert ("ended while it was stalled at step 360" in last, "Time lost: 3 min stalled." in last) == (True, True)


def test_a_stall_that_gives_way_just_before_the_end_is_a_finish(told):
    _, last = told().trains(seconds=30).rests(minutes=3).exits(0).read()
    assert "finished at step 360" in last


def test_a_nan_that_goes_with_the_next_trial_in_the_same_process_is_no_recovery(told):
    story = told().trains(seconds=30, loss=math.nan)
    story.step = 0
    assert (len(story.trains(seconds=30).read()), story.resolutions) == (1, ["job_ended"])


def test_a_receiver_may_ask_for_only_last_messages(told):
    story = told({"alerts": ["JobEnded"]}).exits(EXIT_1)
    (message,) = story.read()
    assert ("died at step 180" in message, story.program.story) == (True, [("firing", "JobEnded", "died")])


@pytest.mark.parametrize(("silence", "to_the_program"), [({"alerts": ["JobEnded"]}, 0), ({"runs": "/runs/*"}, 1)])
def test_a_silence_covers_a_programs_account_only_if_it_names_it(told, silence, to_the_program):
    story = told({"accounts": True}, [silence]).exits(0)
    assert (story.read(), len(story.program.messages)) == ([], to_the_program)


def test_a_users_silence_spares_people_the_last_message(told):
    story = told({"accounts": True})
    request = {"job": "llama-sft", "path": "/", "seconds": 60, "end": False}
    story.journal.silences.answer(request, "ada", False, story.snapshot)
    assert (story.exits(0).read(), story.program.story) == ([], [("firing", "JobEnded", "finished")])


@pytest.mark.parametrize(
    ("status", "known", "outcome", "reason"),
    [
        (0, {}, "finished", None),
        (0, {"made_last_step": False}, "finished", "early_stop"),
        (0, {"notice": Reason.EARLY_STOP, "made_last_step": True}, "finished", "early_stop"),
        (0, {"asked_to_stop": True}, "stopped", None),
        (signal.SIGINT, {}, "stopped", "interrupted"),
        (signal.SIGTERM, {"notice": Reason.TIME_LIMIT}, "stopped", "time_limit"),
        (signal.SIGKILL, {"notice": Reason.CANCELLED, "asked_to_stop": True}, "stopped", "cancelled"),
        (signal.SIGKILL, {}, "died", "killed"),
        (signal.SIGSEGV, {"reason": Reason.EXCEPTION}, "died", "segfault"),
        (UNREAD, {}, "unknown", None),
        (UNREAD, {"made_last_step": False}, "unknown", None),
        (UNREAD, {"made_last_step": True}, "finished", None),
        (UNREAD, {"ends_in_traceback": True, "reason": Reason.DISK_FULL}, "died", "disk_full"),
    ],
)
def test_each_ending_has_its_outcome_and_its_reason(status, known, outcome, reason):
    (end,) = Story().trains(minutes=1).exits(status, **known).snapshot.ends.values()
    assert (end.outcome, end.reason, end.step, end.loss) == (outcome, reason, 360, 0.5)


def test_a_number_in_a_checkpoints_name_is_its_step_only_if_that_fits():
    story = Story(save_every=300, save_name="epoch-2.pt").trains(seconds=90).exits(EXIT_1)
    (end,) = story.snapshot.ends.values()
    assert (end.checkpoint, end.checkpoint_step) == ("/runs/resnet/epoch-2.pt", None)
