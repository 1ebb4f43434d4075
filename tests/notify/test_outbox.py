"""What a receiver gets and when, on a clock that the test turns."""

import itertools
import math
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from tests.support.notices import notice
from tfwatchd.notify.kinds import KINDS
from tfwatchd.notify.outbox import Outbox
from tfwatchd.notify.receiver import Answer, Receiver

OK, DOWN = Answer("200", delivered=True), Answer("503", retry=True)


class Post:
    def __init__(self, kind="webhook", **settings):
        self.receiver = Receiver(kind, **{"remind_seconds": KINDS[kind].remind_seconds, **settings})
        self.now, self.rows, self.sent, self.tries = 1000.0, {}, [], []
        self.restarts()

    def restarts(self):
        self.outbox = Outbox(self.receiver, filter(None, list(self.rows.values())), self.rows.__setitem__)
        self.outbox.group_seconds = 10
        return self

    def fires(self, number=1, **fields):
        self.outbox.add(notice(number, started=self.now, **fields), self.now)
        return self

    def resolves(self, number=1):
        self.outbox.add(notice(number, ended=self.now), self.now)
        return self

    def runs(self, seconds=1, answer=lambda batch: OK):
        until = self.now + seconds
        while self.now < until:
            batch, wait = self.outbox.due(self.now, self.now)
            if batch:
                self.tries.append(self.now)
                if self.outbox.answered(batch, answer(batch), self.now, self.now) == "delivered":
                    self.sent.append(batch)
            self.now = min(until, self.now + wait + 1e-6)
        return self

    @property
    def story(self):
        return [("reminder" if batch[0].is_reminder else batch[0].status, len(batch)) for batch in self.sent]


def test_an_alert_that_ended_during_an_outage_still_comes_before_its_resolution():
    post = Post().fires().runs(600, lambda _: DOWN).resolves().runs(600, lambda _: DOWN).restarts().runs(60)
    assert post.story == [("firing", 1), ("resolved", 1)]
    assert not any(post.rows.values())


def test_retries_back_off_to_a_minute_with_jitter_and_obey_retry_after():
    tries = Post().fires().runs(900, lambda _: DOWN).tries
    gaps = [later - earlier for earlier, later in itertools.pairwise(tries)]
    assert gaps[0] <= 1
    assert 30 <= min(gaps[7:]) < max(gaps[7:]) <= 60.01
    tries = Post().fires(1).fires(2, cause="deadlock").runs(200, lambda _: Answer("429", False, True, 120)).tries
    assert [round(each - tries[0]) for each in tries] == [0, 120]


def test_a_message_that_always_fails_holds_up_no_other_and_is_given_up_after_a_day():
    def answer(batch):
        return DOWN if batch[0].id == "id-1" else OK

    post = Post(remind_seconds=math.inf).fires(1).runs(60, answer).fires(2).runs(1, answer)
    assert [[each.id for each in batch] for batch in post.sent] == [["id-2"]]
    assert post.runs(2 * 86400, answer).tries[-1] < 1000 + 86400 + 61


def test_reminders_come_until_it_ends_and_a_restart_brings_none():
    post = Post().fires().runs(3600).restarts().runs(8 * 3600).resolves().runs(86400)
    assert post.story == [("firing", 1), ("reminder", 1), ("reminder", 1), ("resolved", 1)]


def test_a_reminder_has_the_present_text():
    post = Post().fires().runs(3600)
    post.outbox.refresh([replace(notice(1), evidence="idle for 4 h")])
    assert [batch[0].evidence == "idle for 4 h" for batch in post.runs(4 * 3600).sent] == [False, True]


def test_a_silence_stops_reminders_but_not_the_resolution():
    post = Post().fires().runs()
    post.outbox.muted = {"id-1"}
    assert post.runs(86400).resolves().runs().story == [("firing", 1), ("resolved", 1)]


def fifty(post, act):
    for number in range(50):
        post.outbox.more_may_fire = number < 49
        act(number).runs(0.18)
    return post.runs(1)


def test_fifty_jobs_that_stall_within_seconds_make_one_message_and_one_resolution():
    post = Post("slack")
    assert fifty(fifty(post, post.fires), post.resolves).story == [("firing", 50), ("resolved", 50)]


def test_a_lone_alert_does_not_wait_and_none_waits_for_long():
    assert Post().fires().runs(0.01).story == [("firing", 1)]
    post = Post()
    post.outbox.more_may_fire = True
    assert (post.fires().runs(9).story, post.runs(2).story) == ([], [("firing", 1)])


def test_one_page_for_many_is_resolved_with_the_last_of_them():
    post = Post("pagerduty").fires(1).fires(2).runs().restarts().resolves(1).runs(600)
    assert post.story == [("firing", 2)]
    assert post.resolves(2).runs().sent[-1][0].thread == post.sent[0][0].thread == "id-1"


def test_alertmanager_is_told_each_minute_and_never_of_an_old_resolution_after_a_new_alert():
    post = Post("alertmanager").fires().runs(150).resolves().runs(70).fires(2, run="/runs/1").runs(30)
    assert [status for status, _ in post.story] == ["firing", "reminder", "reminder", "resolved", "resolved", "firing"]
    assert not any(post.resolves(2).runs(400).rows.values())


def test_a_command_runs_once_for_each_job_and_not_for_a_trouble_that_is_over():
    post = Post("command", send_resolved=False).fires(1).fires(2).fires(3).resolves(3).runs(86400).resolves(1).runs()
    assert [[each.id for each in batch] for batch in post.sent] == [["id-1"], ["id-2"]]


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans(), st.booleans(), st.integers(0, 30)), max_size=25))
def test_whatever_fails_each_alerts_story_arrives_whole_and_in_order(steps):
    post, firing, told = Post(remind_seconds=math.inf), {}, []
    for number, (run, works, restarts, seconds) in enumerate(steps):
        key = firing.pop(run) if run in firing else firing.setdefault(run, number)
        (post.fires(key, run=f"/runs/{run}") if run in firing else post.resolves(key)).runs(0.001, lambda _: DOWN)
        told.append((f"/runs/{run}", f"id-{key}", "firing" if run in firing else "resolved"))
        (post.restarts() if restarts else post).runs(seconds, lambda _, works=works: OK if works else DOWN)
    got = [(each.labels["run"], each.id, each.status) for batch in post.runs(100).sent for each in batch]
    assert sorted(got, key=lambda each: each[0]) == sorted(told, key=lambda each: each[0])
