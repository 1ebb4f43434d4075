"""A daemon and exec keep accounts in one state directory."""

import json
from dataclasses import replace

import pytest

from tests.support.story import GIB, Story
from tfwatchd.store import database
from tfwatchd.store.accounts import AccountStore
from tfwatchd.store.writer import StateWriter


class Watcher:
    def __init__(self, folder, is_guest):
        self.writer = StateWriter(str(folder), GIB, is_guest)
        self.accounts = AccountStore(self.writer)

    def sees(self, snapshot):
        self.accounts.add(snapshot, 3)

    def stored(self):
        self.accounts.close()
        self.writer.settle()
        (body,) = database.accounts(self.writer.folder, 0)
        return json.loads(body)


def train(story, ticks, *watchers):
    for _ in range(ticks):
        story.trains(seconds=3)
        for watcher in watchers:
            watcher.sees(story.snapshot)


def test_a_daemon_that_saw_less_of_a_job_does_not_replace_execs_account(tmp_path):
    story = Story()
    daemon = Watcher(tmp_path, is_guest=False)
    wrapper = Watcher(tmp_path, is_guest=True)
    train(story, 20, wrapper)
    train(story, 5, wrapper, daemon)
    story.exits(0)
    wrapper.sees(story.snapshot)
    account = wrapper.stored()
    daemon.sees(story.snapshot)
    assert (account["outcome"], daemon.stored()) == ("finished", account)


def test_a_daemon_completes_the_account_of_an_exec_that_was_killed(tmp_path):
    story = Story()
    wrapper = Watcher(tmp_path, is_guest=True)
    train(story, 20, wrapper)
    wrapper.writer.settle()
    daemon = Watcher(tmp_path, is_guest=False)
    train(story, 5, daemon)
    daemon.sees(story.exits(9).snapshot)
    account = daemon.stored()
    assert (account["outcome"], account["step"], account["kept_by_exec"]) == ("died", 450, False)


def test_when_another_rank_begins_to_log_and_leads_the_job_it_keeps_one_account(tmp_path):
    class Led(Story):
        def _job(self, scene):
            job = super()._job(scene)
            return replace(job, key="110-1", pid=110) if scene.logs else job

    story = Led(ranks=2, logs=False)
    wrapper = Watcher(tmp_path, is_guest=True)
    train(story, 100, wrapper)
    story.scene = replace(story.scene, logs=True)
    train(story, 50, wrapper)

    account = wrapper.stored()
    assert [each.pid for each in wrapper.accounts.lately_ended(story.snapshot.frame.wall_time)] == [110]
    assert sum(account["gpu_seconds_by_share"].values()) == pytest.approx(2 * 450, rel=0.05)
