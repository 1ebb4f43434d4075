"""The daemon's own troubles. It goes on, and says what it has lost."""

import concurrent.futures
import fcntl
import json
import os
import shutil
import signal
import subprocess

import psutil

from tests.support.logs import INSTANT, Diverging
from tests.support.records import append, scalars
from tests.support.rig import BRISK, TFWATCHD, get, patched


def test_with_a_full_pipe_for_its_errors_it_alerts_and_stops(rig):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    (rig.folder / "tfwatchd.toml").write_text(INSTANT.format("log_level = 'debug'"))
    flags = ["--config=tfwatchd.toml", "--listen=127.0.0.1:0", "--webhook", rig.receiver.url]
    daemon = rig.spawn("daemon", [TFWATCHD, "run", rig.logs, *flags], stderr=writer)
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    daemon.terminate()
    assert daemon.wait(30) == 0
    os.close(reader), os.close(writer)


def test_a_crash_just_before_other_log_directories_are_loaded_is_reported(rig):
    rig.start_daemon(f"logdirs = ['{rig.logs}']\n{BRISK}", discover=True)
    job = rig.start_trainer("bare_loop")
    rig.wait_for_baseline()
    rig.wait(lambda: rig.run()["job_key"])
    rig.daemon.send_signal(signal.SIGSTOP)
    job.do(step="crash")
    job.process.wait()
    (rig.folder / "tfwatchd.toml").write_text(f"logdirs = ['{rig.logs}', '{rig.folder}/more']\n{BRISK}")
    rig.daemon.send_signal(signal.SIGHUP)
    rig.daemon.send_signal(signal.SIGCONT)
    assert rig.wait_for_alerts(1)["labels"]["alertname"] == "TrainingDied"
    rig.wait(lambda: "reloaded" in rig.output())


def test_a_state_directory_that_is_removed_is_made_again_with_its_incidents(rig):
    rig.environment["TFWATCHD_STATE_DIR"] = str(state := rig.folder / "state")
    rig.start_daemon(INSTANT.format(""))
    run = Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    run.diverges(False)
    rig.wait_for_alerts(2)
    rig.wait(lambda: [incident["ended"] is None for incident in rig.incidents()] == [False])
    rig.ticks(5)
    shutil.rmtree(state)
    run.diverges()
    rig.wait_for_alerts(3)
    rig.stop_daemon()
    listed = subprocess.check_output([TFWATCHD, "incidents", "--json"], env=rig.environment)
    assert len(json.loads(listed)["incidents"]) == 2


def test_thirty_scrapes_at_once_are_made_one_at_a_time_and_shared(rig):
    slow = "t.views.metrics.families = lambda *given: (print('made', flush=True), time.sleep(0.5), real(*given))[2]"
    append(rig.logs / "run", scalars(1, loss=1))
    rig.start_daemon(program=patched("import time", "real = t.views.metrics.families", slow))
    before = rig.output().count("made")
    with concurrent.futures.ThreadPoolExecutor(30) as pool:
        assert all(b"tfwatchd_run_step" in each for each in pool.map(get, [f"{rig.url}/metrics"] * 30))
    assert rig.output().count("made") - before < 10


def test_a_bug_that_one_job_meets_hides_no_other_jobs_hang_and_outlives_no_restart(rig):
    bugs = {
        "rules": ("t.core.history.runs.update", "given[1].path"),
        "logs": ("t.formats.tail.Tail.poll", "given[0].path"),
        "processes": ("t.sources.jobs.reader.Reader.read", "str(given[1].links)"),
    }
    planted = "{0} = lambda *given, real={0}: 1 / 0 if 'breaks-{source}' in {1} else real(*given)"
    program = patched(*(planted.format(*place, source=source) for source, place in bugs.items()))
    job = rig.start_trainer("bare_loop")
    for source in bugs:
        rig.start_trainer("bare_loop", f"breaks-{source}")
    rig.start_daemon(BRISK, program=program, name="buggy")
    rig.wait_for_alerts(len(bugs))
    blind = {(alert["labels"]["alertname"], alert["labels"]["source"]) for alert in rig.receiver.alerts}
    assert blind == {("WatcherBlind", source) for source in bugs}
    rig.stop_daemon()
    assert rig.output("buggy").count("Traceback") == len(bugs)

    rig.start_daemon(BRISK, program=program, name="buggy")
    rig.wait_for_baseline()
    job.do(step="block")
    rig.wait(lambda: ("firing", "TrainingStalled", "deadlock") in rig.receiver.story, 60)
    assert rig.metric("tfwatchd_internal_errors_total") > len(bugs)
    rig.daemon = None


def test_with_256_descriptors_a_job_of_300_workers_hides_nothing(rig):
    workers = ["sh", "-c", 'for n in $(seq 300); do sleep 1d & done; exec "$@"', "-"]
    job = rig.start_trainer("bare_loop", prefix=workers)
    rig.start_daemon(BRISK, program=["prlimit", "--nofile=256", TFWATCHD])
    rig.wait(lambda: rig.metric("tfwatchd_job_processes") == 301, 60)
    step = rig.wait(lambda: rig.run()["step"])
    rig.wait(lambda: rig.run()["step"] > step)
    job.do(step="crash")
    assert rig.wait_for_alerts(1)["labels"]["alertname"] == "TrainingDied"


def test_with_no_descriptor_left_it_says_that_it_is_blind(rig):
    rig.start_trainer("bare_loop")
    rig.start_daemon(BRISK, program=patched("t.notify.outbox.MAX_RETRY_SECONDS = 0.2"))
    rig.wait(lambda: rig.status()["jobs"])
    daemon = psutil.Process(rig.daemon.pid)
    limits = daemon.rlimit(psutil.RLIMIT_NOFILE)
    daemon.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    rig.wait(lambda: "WatcherBlind: tfwatchd can no longer see the processes" in rig.output())
    daemon.rlimit(psutil.RLIMIT_NOFILE, limits)
    rig.wait(lambda: ("resolved", "WatcherBlind", "unknown") in rig.receiver.story)
    assert {alert for _, alert, _ in rig.receiver.story} == {"WatcherBlind"}
    rig.wait(lambda: rig.run()["state"] == "running")
