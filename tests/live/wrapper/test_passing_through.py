"""The job cannot tell that it runs under exec."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.rig import TFWATCHD
from tests.support.terminal import Terminal

EXEC = [TFWATCHD, "exec", "--"]
COUNTS_SIGNALS = """
import os, signal, sys, time
heard = []
for name in "SIGINT", "SIGTERM", "SIGUSR1":
    signal.signal(getattr(signal, name), lambda number, _: heard.append(number))
print("ready", flush=True)
while not heard:
    time.sleep(0.01)
time.sleep(1)
print("heard", heard)
sys.exit(1)
"""


def python(code):
    return [sys.executable, "-c", code]


def run(rig, command, **options):
    return subprocess.run(
        command, env=rig.environment, cwd=rig.folder, capture_output=True, check=False, timeout=60, **options
    )


def test_a_terminal_shows_the_same_bytes(rig):
    job = python(
        "import os, random, sys; draw = random.Random(1); print(os.get_terminal_size(), *map(os.isatty, range(3)));"
        "sys.stdout.flush(); [os.write(draw.choice([1, 2]), draw.randbytes(200)) for _ in range(3000)];"
        "print('\\x1b[31mred\\r\\tend', end='')"
    )
    alone, wrapped = Terminal(rig, job), Terminal(rig, [*EXEC, *job])
    assert (alone.end(), wrapped.end()) == (0, 0)
    assert wrapped.shown == alone.shown
    assert alone.shown.startswith(b"os.terminal_size(columns=100, lines=30) True True True\r\n")


def test_input_variables_and_both_streams_stay_as_they_are(rig):
    rig.environment = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": rig.environment["XDG_STATE_HOME"]}
    rig.environment["PYTHONUNBUFFERED"] = ""  # exec sets it unless the user has
    job = [
        "sh",
        "-c",
        "cat; env | sort; grep -E 'SigBlk|SigIgn|Seccomp:|NoNew' /proc/self/status; ls /proc/self/fd; echo e >&2",
    ]
    alone, wrapped = (run(rig, command, input=b"\xff typed") for command in (job, [*EXEC, *job]))
    assert (wrapped.stdout, wrapped.stderr) == (alone.stdout, b"e\n")


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_the_exit_status_is_the_jobs(rig, script, status):
    done = run(rig, [*EXEC, "sh", "-c", script])
    assert (done.returncode, b"TrainingDied" in done.stderr) == (status, status != 0)


def test_a_command_that_does_not_exist_is_one_line(rig):
    done = run(rig, [*EXEC, "pyhton", "train.py"])
    assert (done.returncode, done.stderr) == (127, b"tfwatchd: cannot run pyhton: No such file or directory\n")


def test_it_says_that_it_cannot_see_the_tasks_of_srun_and_runs_it_all_the_same(rig):
    (rig.folder / "srun").symlink_to("/bin/echo")
    done = run(rig, [*EXEC, "./srun", "python", "train.py"])
    assert (done.returncode, done.stdout) == (0, b"python train.py\n")
    assert done.stderr.endswith(b"cannot see them hang. Use: srun tfwatchd exec -- COMMAND\n")


def test_a_reader_that_goes_ends_the_job_by_sigpipe(rig):
    done = run(rig, ["bash", "-c", f"{TFWATCHD} exec -- yes | head -1; echo ${{PIPESTATUS[0]}}"])
    assert (done.stdout, done.stderr) == (b"y\n141\n", b"")


def test_ctrl_c_arrives_once_and_is_no_crash_whatever_the_job_exits_with(rig):
    terminal = Terminal(rig, [TFWATCHD, "exec", "--restarts", "2", "--", *python(COUNTS_SIGNALS)])
    terminal.wait("ready\r\n")
    terminal.type("\x03")
    assert (terminal.end(), terminal.shown) == (1, b"ready\r\n^Cheard [2]\r\n")


@pytest.mark.parametrize("to_all", [False, True])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_once(rig, number, to_all):
    wrapper = rig.spawn("job", [*EXEC, *python(COUNTS_SIGNALS)])
    rig.wait(lambda: "ready" in rig.output("job"))
    os.kill(-wrapper.pid if to_all else wrapper.pid, number)
    assert (wrapper.wait(30), rig.output("job").splitlines()[1]) == (1, f"heard [{number}]")


def test_ctrl_z_the_windows_size_and_a_breakpoint_work_in_a_shell(rig):
    (rig.folder / "job.py").write_text(
        "import os, readline, signal\n"
        "signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b'now %d wide' % os.get_terminal_size()[0]))\n"
        "secret = int(input('number? '))\nbreakpoint()\nprint('the', 'end')\n"
    )
    terminal = Terminal(rig, ["env", "PS1=$ ", "bash", "--norc", "-i"])
    terminal.type(f"{TFWATCHD} exec -- {sys.executable} job.py\n", then="number? ")
    terminal.type("\x1a", then="Stopped")
    terminal.type("fg\n", then="job.py")
    terminal.type("21\n", then="(Pdb) ")
    terminal.type("secret * 2\n", then="42")
    terminal.resize(77)
    terminal.type("\n", then="now 77 wide")
    terminal.type("continue\n", then="the end")
    terminal.type("echo status $?\n", then="status 0")


def test_the_job_goes_on_when_the_watcher_is_killed(rig):
    job = python("print('ready', flush=True); print(input()); raise SystemExit(3)")
    terminal = Terminal(rig, [*EXEC, *job])
    terminal.wait("ready\r\n")
    (watcher,) = (each for each in psutil.Process(terminal.process.pid).children() if "exec" in each.cmdline())
    watcher.kill()
    terminal.wait("The job goes on without it.")
    terminal.type("still here\n")
    assert (terminal.end(), terminal.shown.count(b"still here")) == (3, 2)
