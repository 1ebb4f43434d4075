"""The daemon's own troubles. It goes on, and says what it has lost."""

import concurrent.futures
import fcntl
import gzip
import json
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.logs import INSTANT, Diverging
from tests.support.records import append, scalars
from tests.support.rig import QUICK, TFWATCHD, free_port, get, patched


@pytest.mark.parametrize(
    ("source", "function", "when"),
    [
        ("rules", "t.core.history.runs.update", "'broken' in given[1].path"),
        ("logs", "t.formats.tail.Tail.poll", "'broken' in given[0].path"),
        ("processes", "t.sources.jobs.tracker.Jobs._read", "'broken' in str(given[1].links)"),
    ],
)
def test_a_bug_that_one_job_meets_hides_no_other_jobs_hang_and_outlives_no_restart(rig, source, function, when):
    program = patched(f"real = {function}", f"{function} = lambda *given: 1 / 0 if {when} else real(*given)")
    rig.start_daemon(program=program, name="buggy")
    job, _ = rig.start_trainer("bare_loop"), rig.start_trainer("bare_loop", "broken")
    blind = rig.wait_for_alerts(1)
    assert (blind["labels"]["alertname"], blind["labels"]["source"]) == ("WatcherBlind", source)
    rig.stop_daemon()
    assert rig.output("buggy").count("Traceback") == 1

    rig.start_daemon(program=program, name="buggy")
    rig.wait_for_baseline()
    job.do(step="block")
    rig.wait(lambda: ("firing", "TrainingStalled", "deadlock") in rig.receiver.story, 60)
    assert rig.metric("tfwatchd_internal_errors_total") > 1
    rig.daemon = None


def test_with_a_full_pipe_for_its_errors_it_alerts_and_stops(rig):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    (rig.folder / "tfwatchd.toml").write_text(INSTANT.format("log_level = 'debug'"))
    flags = ["--config=tfwatchd.toml", f"--listen=127.0.0.1:{free_port()}", "--webhook", rig.receiver.url]
    daemon = rig.spawn("daemon", [TFWATCHD, "run", rig.logs, *flags], stderr=writer)
    Diverging(rig).diverges()
    rig.wait_for_alerts(1)
    daemon.terminate()
    assert daemon.wait(30) == 0
    os.close(reader), os.close(writer)


def test_with_256_descriptors_a_job_of_300_workers_hides_nothing(rig):
    rig.start_daemon(program=["prlimit", "--nofile=256", TFWATCHD])
    workers = ["sh", "-c", 'for n in $(seq 300); do sleep 1d & done; exec "$@"', "-"]
    job = rig.start_trainer("bare_loop", prefix=workers)
    rig.wait(lambda: rig.metric("tfwatchd_job_processes") == 301, 60)
    step = rig.wait(lambda: rig.run()["step"])
    rig.wait(lambda: rig.run()["step"] > step)
    job.do(step="crash")
    assert rig.wait_for_alerts(1)["labels"]["alertname"] == "TrainingDied"


def test_with_no_descriptor_left_it_says_that_it_is_blind(rig):
    rig.start_daemon()
    rig.start_trainer("bare_loop")
    rig.wait(lambda: rig.status()["jobs"])
    daemon = psutil.Process(rig.daemon.pid)
    limits = daemon.rlimit(psutil.RLIMIT_NOFILE)
    daemon.rlimit(psutil.RLIMIT_NOFILE, (3, limits[1]))
    rig.wait(lambda: "WatcherBlind: tfwatchd can no longer see the processes" in rig.output())
    daemon.rlimit(psutil.RLIMIT_NOFILE, limits)
    rig.wait(lambda: ("resolved", "WatcherBlind", "unknown") in rig.receiver.story)
    assert {alert for _, alert, _ in rig.receiver.story} == {"WatcherBlind"}
    rig.wait(lambda: rig.run()["state"] == "running")


def test_a_receiver_whose_filter_is_widened_keeps_what_it_is_owed(rig):
    def settings(alerts):
        return INSTANT.format(f"[[receivers]]\nurl = '{rig.receiver.url}/other'\nalerts = {alerts}")

    rig.receiver.answers = [(503, {})] * 1000
    rig.start_daemon(settings(["LossNotFinite"]))
    run = Diverging(rig).diverges()
    rig.wait(lambda: rig.metric("tfwatchd_receiver_waiting_alerts", receiver="webhook-2"))
    run.diverges(False)
    rig.wait(lambda: not rig.status()["alerts"])
    (rig.folder / "tfwatchd.toml").write_text(settings(["LossNotFinite", "TrainingDied"]))
    rig.daemon.send_signal(signal.SIGHUP)
    rig.wait(lambda: "reloaded" in rig.output())
    rig.watch(0.5)
    rig.receiver.answers = []
    rig.wait_for_alerts(4)
    assert sorted(each["status"] for each in rig.receiver.alerts) == ["firing", "firing", "resolved", "resolved"]


def test_a_crash_just_before_other_log_directories_are_loaded_is_reported(rig):
    rig.start_daemon(f"logdirs = ['{rig.logs}']\n{QUICK}", discover=True)
    job = rig.start_trainer("bare_loop")
    rig.wait_for_baseline()
    rig.daemon.send_signal(signal.SIGSTOP)
    job.do(step="crash")
    job.process.wait()
    (rig.folder / "tfwatchd.toml").write_text(f"logdirs = ['{rig.logs}', '{rig.folder}/more']\n{QUICK}")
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
    rig.watch(1)
    shutil.rmtree(state)
    run.diverges()
    rig.wait_for_alerts(3)
    rig.stop_daemon()
    listed = subprocess.check_output([TFWATCHD, "incidents", "--json"], env=rig.environment)
    assert len(json.loads(listed)["incidents"]) == 2


def test_thirty_scrapes_at_once_are_made_one_at_a_time_and_shared(rig):
    slow = "t.views.metrics.families = lambda *given: (print('made', flush=True), time.sleep(1), real(*given))[2]"
    append(rig.logs / "run", scalars(1, loss=1))
    rig.start_daemon(program=patched("import time", "real = t.views.metrics.families", slow))
    before = rig.output().count("made")
    with concurrent.futures.ThreadPoolExecutor(30) as pool:
        assert all(b"tfwatchd_run_step" in each for each in pool.map(get, [f"{rig.url}/metrics"] * 30))
    assert rig.output().count("made") - before < 10


@pytest.mark.parametrize("source", ["file", "env", "credential"])
def test_a_url_in_place_of_a_secrets_name_is_not_quoted(rig, source):
    (rig.folder / "bad.toml").write_text(f'webhook = {{ {source} = "https://example.org/s3cret" }}')
    done = subprocess.run(
        [TFWATCHD, "check-config", "--config", rig.folder / "bad.toml"], capture_output=True, check=False
    )
    assert (done.returncode, b"not a URL" in done.stderr, b"s3cret" in done.stderr) == (2, True, False)


@pytest.mark.parametrize(("redirection", "reason"), [(">/dev/full", "No space left"), (">&-", "is closed")])
def test_output_that_cannot_be_written_is_one_line(rig, redirection, reason):
    append(rig.logs / "run", *(scalars(step, time.time() + step, loss=1) for step in range(9)))
    command = ["sh", "-c", f'"$@" {redirection}', "-", TFWATCHD, "inspect", rig.logs]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n"), reason in done.stderr) == (1, 1, True)


@pytest.mark.parametrize(
    ("command", "start"), [("profile", '{"traceEvents": [['), ("replay", '{"tfwatchd_recording":1,"state":[')]
)
def test_a_small_gzip_that_unpacks_to_300_mb_is_refused(tmp_path, command, start):
    (path := tmp_path / "trace.json.gz").write_bytes(
        gzip.compress(start.encode()) + gzip.compress(b"[]," * 10**6) * 100
    )
    done = subprocess.run(
        ["prlimit", "--as=1500000000", TFWATCHD, command, path], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "over 80 times its size" in done.stderr
