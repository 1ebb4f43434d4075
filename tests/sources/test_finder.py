"""Which processes' open event files are taken for live logs."""

import pytest

from tfwatchd.sources.linux import processes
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

    assert len(finder.Finder().poll().files) == len(read) == found
