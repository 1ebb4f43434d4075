"""What the end of a job's output tells of its death."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.waiting import wait_for
from tfwatchd.core.frame import JobReading, Output
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.daemon import details
from tfwatchd.daemon.settings import Settings
from tfwatchd.formats.tfevents.names import origin
from tfwatchd.sources.jobs import identities
from tfwatchd.sources.jobs.reader import Reader
from tfwatchd.sources.jobs.tracker import Jobs
from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs.files import Found, LogFile

HEADING = "Traceback (most recent call last):\n"
SCRIPT = '  File "/home/ada/train.py", line 9, in <module>\n    main()\n'
MODEL = '  File "/home/ada/model.py", line 212, in forward\n    return batch[name]\n           ~~~~~^^^^^^\n'
LIBRARY = '  File "/opt/lib/python3.12/site-packages/torch/nn/module.py", line 5, in _call\n'
ERROR = "KeyError: 'private'\n"
RAISED = HEADING + SCRIPT + MODEL + LIBRARY + ERROR
CANCELLED = "slurmstepd: error: *** JOB 7 ON gpu-07 CANCELLED AT {} DUE TO TIME LIMIT ***\n"


def steps(first, last, form="step {}/400 loss 1.0\n"):
    return "".join(form.format(step) for step in range(first, last + 1))


def bars(last, label="", total=50):
    return steps(0, last, f"\r{label} 50%|#####     | {{}}/{total} [00:10<00:10, 5.00it/s, loss=0.5]")


def of_rank_1(text):
    return "".join(f"[rank1]: {line}" for line in text.splitlines(keepends=True))


def missed(folder, text, seen=""):
    """The end of a job that had printed `seen` when an earlier daemon last saw it."""
    log = folder / "train.log"
    log.write_text(text)
    output = Output(str(log), log.stat().st_ino, os.getuid(), seen_bytes=len(seen))
    jobs = Jobs([JobReading("1-gone", 1, "python", time.time() - 100, 0, (), (), (1,), (), 0, 0, outputs=(output,))])
    try:
        report = jobs.poll(ProcessTable(), [])
        assert jobs.poll(ProcessTable(), []).exits == ()
    finally:
        jobs.close()
    return report.exits[0], report.crashes


@pytest.mark.parametrize(
    ("text", "made_last_step"),
    [
        (steps(380, 400), True),
        (steps(380, 399) + "Saved.\n", True),
        (steps(180, 200), False),
        (steps(180, 200) + "Epoch 7: early stopping\n", True),
        (steps(180, 200, "step {} loss 1.0\n"), None),
        (steps(180, 200, "step {} loss 1.0\n") + "Training complete\n", True),
        (bars(50), True),
        (bars(20), False),
        (bars(49) + f"\r{' ' * 70}\r", True),
        (bars(20) + f"\r{' ' * 70}\r", None),
        (bars(50, "Epoch 3/10:"), False),
        (bars(50, "Epoch 10/10:"), True),
        (bars(50, "Epoch 3:"), None),
        ("", None),
    ],
    ids=range(14),
)
def test_the_last_lines_show_whether_it_made_its_last_step(tmp_path, text, made_last_step):
    assert missed(tmp_path, text)[0].made_last_step is made_last_step


@pytest.mark.parametrize(
    ("after", "raised", "is_last"),
    [
        (RAISED, True, True),
        (" 50%|#####     | 200/400 [00:10<00:10, 5.00it/s]" + RAISED + "wandb: View run\n", True, True),
        (HEADING + SCRIPT + "data.Exhausted\n", True, True),
        (RAISED + f"Exception ignored in: <function close>\n{HEADING}{MODEL}OSError: closed\n", True, True),
        (RAISED + "Skipped the upload.\n", True, False),
        (RAISED + steps(201, 210), False, False),
        (of_rank_1(RAISED) + steps(1, 10), False, False),
        (of_rank_1(RAISED) + steps(201, 201), True, True),
        (HEADING + MODEL + ERROR, False, False),
        (f"Exception ignored in: <function close>\n{HEADING}{MODEL}{ERROR}", False, False),
        ("ERROR: could not sync\nConnectionError: refused\n", False, False),
    ],
    ids=range(11),
)
def test_only_a_traceback_that_nothing_caught_counts(tmp_path, after, raised, is_last):
    ended, _ = missed(tmp_path, steps(180, 200) + after)
    assert (ended.raised_wall_time is not None, ended.ends_in_traceback) == (raised, is_last)


def test_a_bar_that_fills_beside_printed_steps_is_not_taken_for_the_next_trial(tmp_path):
    seen = steps(1, 4, "step {} loss 1.0\n") + bars(15, total=20)
    ended, _ = missed(tmp_path, steps(1, 4, "step {} loss 1.0\n") + bars(20, total=20), seen)
    assert ended.made_last_step is True


def test_the_next_trial_in_the_same_log_is_not_taken_for_the_jobs_own_end(tmp_path):
    seen = steps(370, 390)
    finished, _ = missed(tmp_path, seen + steps(391, 400) + steps(1, 30), seen)
    crashed, _ = missed(tmp_path, seen + RAISED + steps(1, 30), seen)
    overwritten, _ = missed(tmp_path, steps(1, 10), seen)
    assert (finished.made_last_step, crashed.ends_in_traceback, overwritten.made_last_step) == (True, True, None)


@pytest.mark.parametrize(
    ("after", "asked_to_stop"),
    [
        (HEADING + SCRIPT + "KeyboardInterrupt\n", True),
        ("[rank: 0] Received SIGTERM: 15\n", True),
        (CANCELLED.format("2999-01-01T00:00:00") + steps(201, 250), True),
        (CANCELLED.format("2001-01-01T00:00:00") + steps(201, 250), False),
        (RAISED + CANCELLED.format("2999-01-01T00:00:00"), False),
        ("srun: error: gpu-07: task 0: Killed\n" + CANCELLED.format("2999-01-01T00:00:00"), False),
    ],
    ids=["Ctrl-C", "SIGTERM", "cancelled", "cancelled before a requeue", "after a crash", "after a kill"],
)
def test_a_stop_that_was_asked_for_shows_in_the_output(tmp_path, after, asked_to_stop):
    assert missed(tmp_path, steps(180, 200) + after)[0].asked_to_stop is asked_to_stop


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        (RAISED, {}, "Where: KeyError in forward (model.py:212). Log: {}"),
        (RAISED, {"error_lines": True}, "Where: KeyError in forward (model.py:212). Log: {} Its last error: " + ERROR),
        (RAISED, {"stacks": False}, "Log: {}"),
        (RAISED + "PrivateError: its second line\n", {}, "Where: KeyError in forward (model.py:212). Log: {}"),
        (
            f'{HEADING}  File \x1b[35m"a.py"\x1b[0m, line \x1b[35m3\x1b[0m, in \x1b[35m<module>\x1b[0m\n'
            "\x1b[1;35mKeyError\x1b[0m: \x1b[35m'private'\x1b[0m\n",
            {},
            "Where: KeyError in <module> (a.py:3). Log: {}",
        ),
        (
            f"{HEADING}{SCRIPT}{LIBRARY}subprocess.CalledProcessError: Command 'up' failed\n",
            {},
            "Where: subprocess.CalledProcessError in <module> (train.py:9). Log: {}",
        ),
        (
            f"{RAISED}{HEADING}{LIBRARY}subprocess.CalledProcessError: Command 'train.py' failed\n",
            {},
            "Where: KeyError in forward (model.py:212). Log: {}",
        ),
        (RAISED + steps(1, 10), {}, "Log: {}"),
        ("", {}, "Log: {}"),
    ],
    ids=range(9),
)
def test_a_crash_message_has_the_type_the_line_and_the_log_but_no_text(tmp_path, text, settings, expected):
    _, crashes = missed(tmp_path, text)
    incident = Incident(
        "id", Finding(Alert.DIED, "", "crashed", "", "", "", "", (("reason", "exception"),), pid=1), "gpu-07", 0
    )
    found = details.of([incident], {}, crashes, Settings(**settings))
    assert found == {"id": expected.format(tmp_path / "train.log").strip()}


def test_a_command_is_the_same_from_another_terminal_and_not_with_another_setting():
    def digest(*arguments, variables=("LR=1", "SSH_TTY=1", "SLURM_JOB_ID=1"), folder="/a"):
        return identities.command_digest(["python", "train.py", *arguments], variables, folder)

    assert digest() == digest(variables=("SLURM_JOB_ID=2", "LR=1", "TMUX_PANE=%2"))
    others = [digest("--lr=2"), digest(variables=("LR=2",)), digest(folder="/b")]
    assert len({digest(), digest(variables=("LR=1", "SLURM_ARRAY_TASK_ID=2")), *others}) == 5


@pytest.mark.parametrize(("handler", "survives"), [("SIG_DFL", False), ("SIG_IGN", True)])
def test_a_real_job_shows_its_terminal_and_whether_a_sigterm_could_pass_unseen(tmp_path, handler, survives):
    path = tmp_path / "events.out.tfevents.1.elsewhere"
    code = f"import signal; signal.signal(15, signal.{handler}); log = open({str(path)!r}, 'a'); signal.pause()"
    ours, theirs = os.openpty()
    process = subprocess.Popen([sys.executable, "-S", "-c", code], stdout=theirs, stderr=theirs)
    jobs = Jobs()
    try:
        wait_for(path.exists)
        file = LogFile(str(path), str(path), path.stat().st_ino, 0, "run", origin(path.name, "here"), time.time())
        (job,) = jobs.poll(ProcessTable(), [file]).jobs
        assert (job.on_terminal, job.survives_sigterm) == (True, survives)
    finally:
        jobs.close()
        process.send_signal(signal.SIGKILL)
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_a_job_that_is_gone_just_after_it_was_found_keeps_its_error_and_its_log(tmp_path, monkeypatch):
    path = tmp_path / "train.log"
    path.write_text(steps(1, 20) + RAISED)
    with path.open("a") as output:
        process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=output)
    stat = processes.read_stat(process.pid)
    claim = Found(f"/proc/{stat.pid}/fd/1", str(path), "console", (stat,), identity=identities.Identities().of(stat))
    file = LogFile(claim.path, str(path), path.stat().st_ino, 0, "", origin("", "here"), time.time(), "console")
    survey = Reader.survey

    def survey_too_late(reader, job):
        process.communicate()
        survey(reader, job)

    monkeypatch.setattr(Reader, "survey", survey_too_late)
    jobs = Jobs()
    try:
        assert jobs.poll(ProcessTable(), [file._replace(writers=(stat,), claim=claim)]).jobs
        crash = wait_for(lambda: jobs.poll(ProcessTable(), []).crashes)[stat.pid]
    finally:
        jobs.close()
    assert (crash.log_path, crash.error.line) == (str(path), ERROR.strip())
