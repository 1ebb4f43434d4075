"""The walk up a process's parents."""

import os

from tfwatchd.sources.linux import processes


def test_it_begins_at_the_parent():
    assert next(processes.ancestors(processes.read_stat(os.getpid()))).pid == os.getppid()


def test_it_ends_even_if_the_parents_form_a_circle(monkeypatch):
    stat = processes.read_stat(os.getpid())
    monkeypatch.setattr(processes, "read_stat", lambda pid: stat)
    assert len(list(processes.ancestors(stat))) == processes.MAX_ANCESTORS
