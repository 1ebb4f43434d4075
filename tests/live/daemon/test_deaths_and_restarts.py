"""An unprivileged daemon is restarted while jobs that only print, and have no GPU, hang and die."""

import json
import os
import pathlib
import shutil
import signal
import sys
import tempfile

import pytest

from tests.support.rig import TFWATCHD, Rig, get, patched

USER = 61001 if os.geteuid() == 0 else os.geteuid()
# The interpreter may lie where that user cannot read, so all is imported first.
AS_THE_USER = f"os.geteuid() or (os.setgid({USER}), os.setuid({USER}), ctypes.CDLL(None).prctl(4, 1, 0, 0, 0))"
JOB = f"""
import ctypes, os, signal, sys, time
{AS_THE_USER}
def train(order, log):
    for step in range(1, 100_000):
        sum(range(30_000)), time.sleep(0.05)
        print(f"step {{step}}/100000 loss 1.0", file=log, flush=True)
        if os.path.exists(order):
            code = open(order).read()
            os.remove(order)
            exec(code)
while time.process_time() < 0.06:
    pass
signal.signal(signal.SIGUSR1, lambda *_: None)
train(f"{{os.getpid()}}.order", open("train.log", "w") if sys.stdout.isatty() else sys.stdout)
"""
RAISE, HANG = "{}['private']", "signal.pause()"
FINISH = "print('step 100000/100000 loss 0.1'); sys.exit()"
SETTINGS = """
interval = 0.5
group_seconds = 0
[thresholds]
stall_seconds = 6
[[receivers]]
command = ["sh", "-c", "cat >> {0}; echo >> {0}"]
alerts = ["TrainingDied"]
delay_seconds = 5
"""
DAEMON = (
    "import ctypes, os, encodings.idna, encodings.utf_8_sig, encodings.ascii",
    "import tfwatchd.cli.run, tfwatchd.sources.runs.hints",
    "t.core.restore.GRACE_SECONDS = 3",
    AS_THE_USER,
)
# Even there a zombie shows its status, but only by chance.
OLD_KERNEL = "t.sources.linux.exits.Exits.status = lambda *_: t.core.frame.Missing('an old kernel')"


@pytest.fixture
def rig():
    """In a folder that the user may enter."""
    rig = Rig(pathlib.Path(tempfile.mkdtemp()))
    for folder in (rig.folder, rig.logs):
        os.chown(folder, USER, -1)
    yield rig
    rig.close()
    output = rig.output() if rig.daemon else ""
    shutil.rmtree(rig.folder)
    assert "Traceback" not in output, output


class Job:
    def __init__(self, rig, name, *arguments, environment=(), **options):
        self._rig, self.folder = rig, rig.logs / name
        self.folder.mkdir(exist_ok=True)
        os.chown(self.folder, USER, -1)
        (self.folder / "train.py").write_text(JOB)
        self.log = rig.folder / f"{name}{''.join(arguments)}.log"
        self.log.touch()
        os.chown(self.log, USER, -1)
        options |= {"cwd": self.folder, "env": rig.environment | dict(environment)}
        self.process = rig.spawn(self.log.stem, [sys.executable, "-S", "train.py", *arguments], **options)

    def is_watched(self):
        return any(job["pid"] == self.process.pid for job in self._rig.status()["jobs"])

    def does(self, code):
        (self.folder / "draft").write_text(code)
        (self.folder / "draft").rename(self.folder / f"{self.process.pid}.order")

    def ends(self, code):
        self.does(code)
        self.process.wait(30)

    @property
    def alerts(self):
        """A daemon that is killed just after a delivery repeats it, under the same id."""
        own = [alert for alert in self._rig.receiver.alerts if alert["labels"].get("pid") == str(self.process.pid)]
        return list({(alert["annotations"]["incident"], alert["status"]): alert for alert in own}.values())

    def was_acted_on(self):
        """As the daemon has stored it, so that to kill the daemon then repeats no command."""
        incidents = json.loads(get(f"{self._rig.url}/api/v1/incidents"))["incidents"]
        return any(one["actions"] for one in incidents if one["labels"].get("pid") == str(self.process.pid))

    @property
    def story(self):
        return [(alert["status"], alert["labels"]["alertname"], alert["labels"]["severity"]) for alert in self.alerts]


def test_each_death_is_reported_once_and_only_the_job_itself_resolves_its_incident(rig):
    died, may_have_died = ("firing", "TrainingDied", "critical"), ("firing", "TrainingDied", "warning")
    ran = rig.folder / "ran"
    ran.touch()
    os.chown(ran, USER, -1)
    rig.start_daemon(SETTINGS.format(ran), program=patched(*DAEMON))
    terminal, its_end = os.openpty()
    rig.on_close(lambda: (os.close(terminal), os.close(its_end)))
    interrupted = Job(rig, "interrupted", stdout=its_end, stderr=its_end)
    killed, cancelled = (Job(rig, f"slurm{number}", environment={"SLURM_JOB_ID": number}) for number in "12")
    trial = Job(rig, "sweep", "--lr=1")
    names = ("hung", "crashes_meanwhile", "finishes_meanwhile", "raises", "vanishes", "finishes")
    hung, crashes_meanwhile, finishes_meanwhile, raises, vanishes, finishes = others = [
        Job(rig, name) for name in names
    ]
    for job in (interrupted, killed, cancelled, trial, *others):
        rig.wait(job.is_watched)
    rig.watch(6)  # to learn how they work

    hung.does(HANG)
    interrupted.ends("sys.exit(1)")
    killed.ends("os.kill(os.getpid(), 9)")
    cancelled.ends("print('*** JOB 2 ON gpu-07 CANCELLED AT 2026-01-01T00:00:00 ***', flush=True); os.kill(0, 9)")
    trial.ends(RAISE)
    next_trial = Job(rig, "sweep", "--lr=2")
    rig.wait(lambda: next_trial.is_watched() and hung.alerts and trial.was_acted_on() and killed.was_acted_on())
    assert (interrupted.story, killed.story, trial.story) == ([may_have_died], [died], [died])
    evidence = trial.alerts[0]["annotations"]["evidence"]
    assert evidence.endswith(f"Where: KeyError in <module> (<string>:1). Log: {trial.log}")

    rig.stop_daemon()
    crashes_meanwhile.ends(RAISE)
    finishes_meanwhile.ends(FINISH)
    rig.start_daemon(SETTINGS.format(ran), program=patched(*DAEMON, OLD_KERNEL))
    rig.wait(crashes_meanwhile.was_acted_on)
    for job in (hung, raises, vanishes, finishes):
        rig.wait(job.is_watched)
    raises.ends(RAISE)
    vanishes.ends("os._exit(1)")
    finishes.ends(FINISH)
    rig.wait(lambda: raises.alerts and vanishes.alerts)

    rig.daemon.kill()
    rig.daemon.wait()
    rig.start_daemon(SETTINGS.format(ran), program=patched(*DAEMON, OLD_KERNEL))
    rig.wait(raises.was_acted_on)  # its command's delay has outlasted the daemon
    rig.watch(4)  # beyond the time in which it looks for its old jobs
    acted_on = sorted(int(json.loads(line)["labels"]["pid"]) for line in ran.read_text().splitlines() if line)
    assert acted_on == sorted(job.process.pid for job in (killed, trial, crashes_meanwhile, raises))
    assert (crashes_meanwhile.story, raises.story, vanishes.story) == ([died], [died], [may_have_died])
    assert crashes_meanwhile.alerts[0]["annotations"]["evidence"].endswith(f"Log: {crashes_meanwhile.log}")
    assert (hung.story, trial.story) == ([("firing", "TrainingStalled", "critical")], [died])

    hung.process.send_signal(signal.SIGUSR1)
    Job(rig, "sweep", "--lr=1")
    rig.wait(lambda: hung.story[-1][0] == trial.story[-1][0] == "resolved")
    assert [job.story for job in (cancelled, next_trial, finishes_meanwhile, finishes)] == [[]] * 4
    assert "private" not in str(rig.receiver.alerts)


def test_exec_names_the_line_and_the_log_of_a_job_that_fails_before_its_first_step(rig):
    (rig.folder / "train.py").write_text(f"def load():\n    {RAISE}\nload()\n")
    command = [TFWATCHD, "exec", "--webhook", rig.receiver.url, "--", sys.executable, "train.py"]
    assert rig.spawn("job", command).wait(60) == 1
    evidence = rig.wait_for_alerts(1)["annotations"]["evidence"]
    assert evidence.endswith(f"Where: KeyError in load (train.py:2). Log: {rig.folder / 'job.log'}")
    assert "private" not in str(rig.receiver.alerts)
