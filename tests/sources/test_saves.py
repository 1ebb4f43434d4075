import os
import shutil
import subprocess
import sys
import time
from collections import Counter

import pytest

from tests.support.waiting import wait_for
from tfwatchd.core.frame.missing import known
from tfwatchd.sources.jobs import trees
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.runs import folders, saves

SIZE = 200_000
CHILD = f"""
import os, sys
def save(path, size={SIZE}):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(bytes(size))
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Job:
    def __init__(self, folder, arguments):
        command = [sys.executable, "-S", "-c", CHILD, *map(str, arguments)]
        self.child = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.does("pass")
        self.stat = processes.read_stat(self.child.pid)

    def does(self, code):
        print(code, file=self.child.stdin, flush=True)
        assert self.child.stdout.readline()

    def read(self):
        return trees.read([self.stat], processes.Threads(), Cgroups(), Counter(), DIRECT)


class Host:
    def __init__(self, folder):
        self.folder, self.jobs, self.source, self.saved = folder, [], saves.Saves(), {}

    def starts(self, *arguments):
        self.jobs.append(Job(self.folder, arguments))
        return self.jobs[-1]

    def tick(self):
        self.source.ask([job.read() for job in self.jobs])
        self.saved = self.source.take(time.monotonic() + 30)
        assert self.source.health().problem == ""

    def settles(self):
        """Until what has been written is judged, and lies too far back to be mixed up with what follows."""
        past = time.monotonic() + 3 * saves.SLACK_SECONDS
        wait_for(lambda: self.tick() or time.monotonic() > past)
        wait_for(lambda: self.tick() or not any(job.pending for job in self.source._jobs.values()))

    def of(self, job):
        return self.saved.get(job.stat.key, saves.Saved())

    def names(self, job):
        return [os.path.relpath(each.path, self.folder) for each in self.of(job).checkpoints]

    def sees(self, job, *names):
        wait_for(lambda: self.tick() or self.names(job) == list(names), explain=lambda: self.names(job))


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name, value in (("SLACK_SECONDS", 0.05), ("CHECK_SECONDS", 0.1), ("REST_RATIO", 1), ("BUDGET_SECONDS", 30)):
        monkeypatch.setattr(saves, name, value)
    (tmp_path / "work").mkdir()
    made = Host(tmp_path / "work")
    yield made
    made.source.close()
    for job in made.jobs:
        job.child.communicate()


@pytest.fixture
def searches(monkeypatch):
    made, search = [], folders.walk
    monkeypatch.setattr(folders, "walk", lambda *arguments: made.append(1) or search(*arguments))
    return made


def test_a_hugging_face_job_has_its_checkpoints_its_disk_and_its_state_until_they_are_deleted(host):
    job = host.starts()
    for step, names in ((500, ["out/checkpoint-500"]), (1000, ["out/checkpoint-500", "out/checkpoint-1000"])):
        host.settles()
        job.does(f"save('out/checkpoint-{step}/optimizer.pt'); save('out/checkpoint-{step}/trainer_state.json', 9)")
        host.sees(job, *names)
    assert host.of(job).checkpoints[-1][2:] == (SIZE + 9, True)
    assert host.of(job).disk.device == host.folder.stat().st_dev
    state = host.of(job).trainer_state
    assert (state.path, state.format) == (f"{host.folder}/out/checkpoint-1000/trainer_state.json", "trainer_state")
    assert [each.key for each in state.writers] == [job.stat.key]

    shutil.rmtree(host.folder / "out/checkpoint-500")
    host.sees(job, "out/checkpoint-1000")
    shutil.rmtree(host.folder / "out/checkpoint-1000")
    host.sees(job)
    assert host.of(job).trainer_state is None


def test_an_overwritten_file_gets_its_new_time(host):
    job = host.starts()
    host.settles()
    job.does("save('ckpt.pt')")
    host.sees(job, "ckpt.pt")
    (first,) = host.of(job).checkpoints
    job.does("save('ckpt.pt')")
    wait_for(lambda: host.tick() or host.of(job).checkpoints[0].wall_time > first.wall_time)
    assert host.names(job) == ["ckpt.pt"]


def test_a_save_from_before_we_watched_is_found_in_a_folder_of_its_arguments(host, tmp_path):
    job = host.starts(f"--output_dir={tmp_path}/far")
    job.does("import time; time.sleep(0.05); save('../far/model.pt')")
    host.sees(job, "../far/model.pt")


def test_a_file_open_for_writing_counts_anywhere_once_it_is_closed_and_one_open_for_reading_never(host, tmp_path):
    (tmp_path / "pretrained.pt").write_bytes(bytes(SIZE))
    job = host.starts()
    host.settles()
    job.does(f"a = open('../pretrained.pt'); b = open('../own.pt', 'wb'); b.write(bytes({SIZE})); b.flush()")
    wait_for(lambda: host.tick() or known(host.of(job).disk))
    assert host.names(job) == []
    job.does("b.close()")
    host.sees(job, "../own.pt")


def test_two_jobs_in_one_folder_each_get_their_own(host):
    first, second = host.starts(), host.starts()
    for job, name in ((first, "a.pt"), (second, "b.pt")):
        host.settles()
        job.does(f"save('{name}')")
        host.sees(job, name)
    host.settles()
    assert (host.names(first), host.names(second)) == (["a.pt"], ["b.pt"])


@pytest.mark.parametrize("told", [False, True])
def test_two_jobs_that_save_at_once_get_none_unless_their_arguments_tell(host, told):
    jobs = {name: host.starts(*[host.folder / name] * told) for name in "ab"}
    host.settles()
    for name, job in jobs.items():
        job.does(f"save('{name}/model.pt')")
    host.settles()
    assert [host.names(job) for job in jobs.values()] == [["a/model.pt"] * told, ["b/model.pt"] * told]


@pytest.mark.parametrize("own", ["save('notes.txt', 50_000)", "save('own.pt')"])
def test_what_a_writer_that_is_not_visible_saves_is_not_taken(host, own):
    job = host.starts()
    host.settles()
    (host.folder / "foreign.pt").write_bytes(bytes(SIZE))
    job.does(own)
    host.settles()
    assert host.names(job) == []


@pytest.mark.parametrize(("size", "most"), [(2000, 0), (SIZE, 4)], ids=["a progress bar", "a flood"])
def test_steady_writing_causes_few_searches(host, searches, size, most):
    job = host.starts()
    host.settles()
    searches.clear()
    for _ in range(40):
        job.does(f"save('log.txt', {size})")
        host.tick()
    assert len(searches) <= most


def test_a_job_that_saves_in_most_ticks_has_each_save_found(host):
    job = host.starts()
    host.settles()
    for step in range(16):
        job.does(f"import time; save('model-{step:02}.pt'); time.sleep(0.1)")
        host.tick()
        if step == 14:
            host.tick()
    host.sees(job, *(f"model-{step:02}.pt" for step in range(16)))


def test_a_save_that_has_just_ended_is_no_claim_on_another_jobs_next(host):
    first, second = host.starts(), host.starts()
    host.settles()
    first.does("import time; save('a.pt'); time.sleep(0.1)")
    host.tick()
    second.does("import time; time.sleep(0.1); save('b.pt')")
    host.sees(second, "b.pt")
    assert host.names(first) == ["a.pt"]
