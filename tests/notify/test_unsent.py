"""Alerts that one process leaves to the next."""

import os
import time
from dataclasses import replace

from tests.support.notices import notice
from tfwatchd.core.incidents import About
from tfwatchd.notify.outbox import Delivery, Outbox
from tfwatchd.notify.receiver import Answer, Receiver
from tfwatchd.notify.unsent import KEPT_SECONDS, Unsent

RECEIVER = Receiver("webhook", url="http://127.0.0.1:1/hook")
DEATH = replace(notice(1, alert="TrainingDied"), about=About(wrapper_key="100-7"))
SAME_DEATH = replace(DEATH, id="the daemon's")


def start(folder, receiver=RECEIVER):
    adopted = []
    unsent = Unsent(str(folder), receiver, adopted.append)
    unsent.start()
    unsent.settle()
    return unsent, adopted


def leave(folder):
    """Returns the file, as a process leaves it that ends."""
    unsent, _ = start(folder)
    unsent.put(Delivery(DEATH))
    unsent.settle()
    assert start(folder)[1] == []
    (path,) = unsent.folder.iterdir()
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(data)
    return path


def test_one_process_with_the_same_receiver_takes_it_over_whatever_its_name(tmp_path):
    path = leave(tmp_path)
    assert start(tmp_path, replace(RECEIVER, url="http://127.0.0.1:1/other"))[1] == []
    heir, adopted = start(tmp_path, replace(RECEIVER, name="team", is_named=True))
    assert (adopted, start(tmp_path)[1]) == ([Delivery(DEATH)], [])
    heir.remove(DEATH.id)
    heir.settle()
    assert not path.exists()


def test_a_damaged_file_costs_only_itself(tmp_path):
    leave(tmp_path).with_name("0.json").write_text("{")
    assert start(tmp_path)[1] == [Delivery(DEATH)]


def test_one_that_has_waited_for_a_month_is_removed(tmp_path):
    path = leave(tmp_path)
    os.utime(path, (0, time.time() - KEPT_SECONDS - 1))
    assert (start(tmp_path)[1], path.exists()) == ([], False)


def test_a_directory_that_cannot_be_written_is_noticed(tmp_path):
    (tmp_path / "unsent").touch()
    unsent, _ = start(tmp_path)
    unsent.put(Delivery(DEATH))
    unsent.settle()
    assert unsent.has_failed


def test_an_inherited_death_is_sent_once_and_never_resolved_and_stands_for_our_own():
    outbox = Outbox(RECEIVER, [], lambda *_: None)
    assert outbox.inherit(Delivery(DEATH), 0)
    batch, _ = outbox.due(0, 0)
    outbox.answered(batch, Answer("200", delivered=True), 0, 0)
    assert (batch, outbox.deliveries, outbox.has(SAME_DEATH)) == ([DEATH], {}, True)


def test_a_death_that_we_have_already_is_not_inherited():
    assert not Outbox(RECEIVER, [Delivery(SAME_DEATH)], lambda *_: None).inherit(Delivery(DEATH), 0)
