"""Linking event files to real processes, and learning how they end."""

import os
import platform
import signal
import time

import pytest

from tests.support.waiting import wait_for
from tfwatchd.core.frame import Wait
from tfwatchd.core.frame.missing import Missing
from tfwatchd.formats.tfevents.names import origin
from tfwatchd.sources.jobs.tracker import Jobs
from tfwatchd.sources.linux import exits, processes
from tfwatchd.sources.linux.access import DIRECT
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs.files import LogFile

KERNEL = tuple(int(part) for part in platform.release().split("-")[0].split(".")[:2])
HOST = os.uname().nodename


@pytest.fixture
def jobs():
    jobs = Jobs()
    yield jobs
    jobs.close()


def event_file(folder, name="events.out.tfevents.1.elsewhere", last_wall_time=None):
    path = folder / name
    path.touch()
    status = path.stat()
    return LogFile(
        str(path), str(path), status.st_ino, status.st_size, "run", origin(name, HOST), last_wall_time or time.time()
    )


def test_the_topmost_holder_is_the_writer_and_its_children_are_its_job(tmp_path, jobs, python):
    writer, reader, file = python(), python(), event_file(tmp_path)
    reader.run(f"log = open({file.path!r})")
    writer.run(f"log = open({file.path!r}, 'a'); os.fork() or time.sleep(60)")

    (job,) = jobs.poll(ProcessTable(), [file]).jobs

    assert (job.pid, job.open_runs, len(job.pids)) == (writer.pid, ("run",), 2)
    assert job.resident_bytes > 1 << 20
    assert abs(job.started_wall_time - time.time()) < 30


def test_an_orphaned_loader_does_not_become_a_job(tmp_path, jobs, python):
    writer, file = python(), event_file(tmp_path)
    writer.run(f"log = open({file.path!r}, 'a'); os.fork() or time.sleep(60)")
    jobs.poll(ProcessTable(), [file])
    writer.kill()
    writer.wait()
    (ended,) = wait_for(lambda: jobs.poll(ProcessTable(), [file]).exits)
    assert ended.wait_status == signal.SIGKILL
    assert jobs.poll(ProcessTable(), [file._replace(size=10)]).jobs == ()


def test_a_process_that_copies_old_records_is_no_writer(tmp_path, jobs, python):
    file = event_file(tmp_path, last_wall_time=time.time() - 600)
    python().run(f"log = open({file.path!r}, 'a')")
    assert jobs.poll(ProcessTable(), [file]).jobs == ()


def test_a_namesake_in_another_folder_is_not_linked(tmp_path, jobs, python):
    (tmp_path / "other").mkdir()
    python().run(f"log = open({event_file(tmp_path / 'other').path!r}, 'a')")
    assert jobs.poll(ProcessTable(), [event_file(tmp_path)]).jobs == ()


@pytest.mark.parametrize(
    ("age_seconds", "host", "suffix", "linked"),
    [(0, HOST, "", True), (600, HOST, "", False), (0, "elsewhere", "", False), (0, HOST, ".v2", False)],
    ids=["pytorch", "reused pid", "another host", "tensorflow has closed it"],
)
def test_a_writer_without_a_descriptor_is_found_by_the_pid_in_the_name(
    tmp_path, jobs, python, age_seconds, host, suffix, linked
):
    pid = python().pid
    file = event_file(tmp_path, f"events.out.tfevents.{int(time.time() - age_seconds)}.{host}.{pid}.0{suffix}")
    assert [job.pid for job in jobs.poll(ProcessTable(), [file]).jobs] == [pid] * linked


def test_a_closed_log_ends_the_run_and_a_deleted_one_does_not(tmp_path, jobs, python):
    writer, file = python(), event_file(tmp_path)
    writer.run(f"log = open({file.path!r}, 'a')")
    jobs.poll(ProcessTable(), [file])
    os.unlink(file.path)
    assert jobs.poll(ProcessTable(), []).jobs[0].open_runs == ("run",)
    writer.run("log.close()")
    (job,) = jobs.poll(ProcessTable(), [file]).jobs
    assert (job.open_runs, job.closed_runs) == ((), ("run",))


def test_threads_tell_what_they_wait_for(tmp_path, jobs, python):
    writer, file = python(), event_file(tmp_path)
    writer.run(f"log = open({file.path!r}, 'a'); threading.Thread(target=time.sleep, args=[60]).start()")

    def waits():
        return [thread.wait for thread in jobs.poll(ProcessTable(), [file]).jobs[0].threads]

    wait_for(lambda: waits() == [Wait.LOCK, Wait.TIMER], explain=waits)
    writer.send_signal(signal.SIGSTOP)
    wait_for(lambda: waits() == [Wait.STOPPED] * 2, explain=waits)


def test_the_work_of_a_child_that_came_and_went_is_counted(tmp_path, jobs, python):
    writer, file = python(), event_file(tmp_path)
    writer.run(f"log = open({file.path!r}, 'a')")
    before = jobs.poll(ProcessTable(), [file]).jobs[0].cpu_seconds_total
    writer.run("os.fork() or (any(time.process_time() > 0.3 for _ in iter(int, 1)) and os._exit(0)); os.wait()")
    assert 0.25 < jobs.poll(ProcessTable(), [file]).jobs[0].cpu_seconds_total - before < 1


def test_a_name_with_brackets_and_escapes_stays_text(tmp_path, jobs, python):
    writer, file = python(), event_file(tmp_path)
    writer.run(f"log = open({file.path!r}, 'a'); open('/proc/self/comm', 'wb', 0).write(b'a) Z \\x1b\\xff')")
    assert jobs.poll(ProcessTable(), [file]).jobs[0].program == "a) Z \\x1b\\xff"


ENDINGS = pytest.mark.parametrize(("line", "wait_status"), [("os._exit(0)", 0), ("1 / 0", 256), ("os.kill(0, 9)", 9)])


@ENDINGS
def test_the_connector_gives_the_exit_status_of_the_watched_process_alone(python, line, wait_status):
    process, other = python(), python()
    try:
        connector = exits.Connector()
    except OSError as error:
        pytest.skip(f"no process connector here: {error}")
    connector.watch([process.pid])
    process.run("threading.Thread(target=int).start()")
    other.run("os._exit(3)")
    process.run(line)
    process.wait()
    assert wait_for(connector.drain, 5) == {process.pid: wait_status}
    connector.close()


@ENDINGS
@pytest.mark.skipif(KERNEL < (6, 15), reason="pidfds give an exit status from Linux 6.15")
def test_a_pidfd_gives_the_exit_status(python, line, wait_status):
    process = python()
    pidfd = os.pidfd_open(process.pid)
    assert exits.pidfd_status(pidfd) is None
    process.run(line)
    process.wait()
    assert exits.pidfd_status(pidfd) == wait_status
    os.close(pidfd)


def test_with_neither_a_zombie_tells_a_crash_and_a_reaped_process_tells_nothing(python):
    process, unaware = python(), exits.Exits()
    process.run("os._exit(3)")
    zombie = wait_for(lambda: (stat := processes.read_stat(process.pid)).ended and stat)
    assert unaware.status(process.pid, zombie) == 3 << 8
    process.wait()
    assert isinstance(unaware.status(process.pid, None), Missing)
    unaware.close()


def test_a_job_at_ease_is_read_again_once_its_work_falters_and_its_end_is_seen(tmp_path, jobs, python):
    writer, file = python(), event_file(tmp_path)
    writer.run(f"log = open({file.path!r}, 'a')")
    (first,) = jobs.poll(ProcessTable(), [file]).jobs
    max_sample_age = {first.key: 3600}
    writer.run("sum(range(10**6))")
    assert jobs.poll(ProcessTable(), [file], (), max_sample_age).jobs[0] is first

    (second,) = wait_for(
        lambda: [job for job in jobs.poll(ProcessTable(), [file], (), max_sample_age).jobs if job is not first]
    )
    assert second.ticks >= 2 and second.cpu_seconds_total > first.cpu_seconds_total
    writer.kill()
    assert wait_for(lambda: jobs.poll(ProcessTable(), [file], (), max_sample_age).exits)[0].job_key == first.key


@pytest.mark.parametrize(
    ("state", "channel"),
    [("I", "wait_woken"), ("S", "ptlrpc_set_wait"), ("S", "cl_sync_io_wait"), ("S", "ldlm_completion_ast")],
)
def test_lustres_waits_are_for_storage(state, channel):
    assert processes.wait_of(state, channel) is Wait.STORAGE


@pytest.mark.parametrize(("descriptors", "wait"), [("", Wait.TIMER), ("os.pipe()[0]", Wait.LOCK)])
def test_a_select_of_nothing_is_how_older_pythons_sleep(python, descriptors, wait):
    child = python()
    child.run(
        f"import select, signal; signal.signal(signal.SIGUSR1, lambda *_: select.select([{descriptors}], [], [], 60))"
    )
    child.send_signal(signal.SIGUSR1)
    wait_for(lambda: processes.kernel.read_or_empty(f"/proc/{child.pid}/syscall").split()[0] in processes.SELECTS)
    assert processes.Threads().read([(child.pid, child.pid)], DIRECT)[0].wait is wait
