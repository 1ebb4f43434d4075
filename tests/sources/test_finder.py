"""Which processes are looked at, how soon, and whose open event files are taken for live logs."""

import os
import signal

import pytest

from tests.support.waiting import wait_for
from tfwatchd.sources.jobs import frameworks, wrappers
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.finding import finder


@pytest.mark.parametrize(("name", "found"), [("trainer", True), ("rsync", False), ("smbd", False)])
def test_the_descriptors_of_a_copier_or_a_file_server_are_not_even_read(tmp_path, python, monkeypatch, name, found):
    process, path, read = python(), str(tmp_path / "events.out.tfevents.1.host"), []
    process.run(f"log = open({path!r}, 'a'); open('/proc/self/comm', 'wb', 0).write({name.encode()})")
    process.run(f"while time.process_time() < {2 * finder.MIN_CPU_SECONDS}: pass")
    numbered, written_by = processes.numbered, writers.written_by
    monkeypatch.setattr(processes, "numbered", lambda folder: [process.pid] if folder == "/proc" else numbered(folder))
    monkeypatch.setattr(writers, "written_by", lambda pid, *more: read.append(pid) or written_by(pid, *more))

    assert (
        len(
            finder.Finder()
            .poll(
                ProcessTable(),
            )
            .files
        )
        == len(read)
        == found
    )


@pytest.fixture
def young(python, monkeypatch):
    """The only process on the host, where each look earns the longest rest."""
    process, numbered = python(), processes.numbered
    process.run(f"while time.process_time() < {2 * finder.MIN_CPU_SECONDS}: pass")
    monkeypatch.setattr(processes, "numbered", lambda folder: [process.pid] if folder == "/proc" else numbered(folder))
    monkeypatch.setattr(finder, "REST_FACTOR", 1e9)
    return process


def test_a_slow_look_does_not_hide_a_young_processs_first_log(tmp_path, young):
    searcher = finder.Finder()
    assert (
        searcher.poll(
            ProcessTable(),
        ).files
        == ()
    )
    young.run(f"log = open({str(tmp_path / 'events.out.tfevents.1.host')!r}, 'a')")
    wait_for(
        lambda: (
            searcher.poll(
                ProcessTable(),
            ).files
        ),
        finder.MAX_REST_SECONDS / 2,
    )


def test_a_process_that_could_not_be_read_is_tried_again_in_the_next_poll(young, monkeypatch):
    searcher = finder.Finder()
    with monkeypatch.context() as patch:
        patch.setattr(Identities, "of", lambda *_: None)
        assert (
            searcher.poll(
                ProcessTable(),
            ).suspects
            == ()
        )
    monkeypatch.setattr(Identities, "of", lambda *_: Identity())
    assert [
        each.stat.pid
        for each in searcher.poll(
            ProcessTable(),
        ).suspects
    ] == [young.pid]


def test_a_python_that_becomes_exec_is_no_suspect_any_more(young):
    searcher = finder.Finder()
    wait_for(
        lambda: (
            searcher.poll(
                ProcessTable(),
            ).suspects
        )
    )
    young.run(f"open('/proc/self/comm', 'wb', 0).write({wrappers.NAME.encode()})")
    wait_for(
        lambda: (
            not searcher.poll(
                ProcessTable(),
            ).suspects
        )
    )


def test_a_process_that_does_nothing_is_found_once_its_folder_is_known_to_be_a_log_directory(tmp_path, young):
    young.send_signal(signal.SIGSTOP)
    os.waitpid(young.pid, os.WUNTRACED)
    looking = finder.Finder(everywhere=False)
    assert (
        looking.poll(
            ProcessTable(),
        ).suspects
        == ()
    )

    (suspect,) = looking.poll(ProcessTable(), roots=[str(tmp_path)]).suspects

    assert suspect.stat.pid == young.pid


@pytest.mark.parametrize(
    ("library", "is_read", "has_framework"),
    [("libssl.so", False, False), ("_multiarray_umath.so", True, False), ("_catboost.so", True, True)],
)
def test_the_console_of_a_python_is_read_if_it_has_loaded_a_framework_or_numpy(
    tmp_path, young, monkeypatch, library, is_read, has_framework
):
    monkeypatch.setattr(frameworks, "STRIDE_KIB", 1)
    (tmp_path / library).write_bytes(b"code")
    young.run(f"import mmap; file = open({str(tmp_path / library)!r}, 'r+b'); mapped = mmap.mmap(file.fileno(), 0)")
    searcher = finder.Finder()

    (suspect,) = wait_for(lambda: searcher.poll(ProcessTable()).suspects)

    assert (suspect.console is not None, suspect.has_framework) == (is_read, has_framework)
