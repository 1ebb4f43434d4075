"""How `inspect` says that a run ended."""

import os
import time

import pytest

from tests.support.commands import tfwatchd
from tests.views.test_inspect_consoles import LOGS, run_of
from tfwatchd.views import reports

HEADING = "Traceback (most recent call last):\n"
TRACE = f'{HEADING}  File "/a/train.py", line 9, in <module>\n    main()\n'
INNER = f'{HEADING}  File "/a/train.py", line 5, in main\n    fit()\n'
KEY = "KeyError: 'private'\n"
CHAIN = "\nDuring handling of the above exception, another exception occurred:\n\n"
SLURM = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2031-05-06T09:00:00{} ***\n"
LIMIT = SLURM.format(" DUE TO TIME LIMIT")
LAUNCHER = TRACE + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n  exitcode  : {} (pid: 5)\n"
PEER = TRACE + "RuntimeError: [pair.cc:598] Connection closed by peer [10.0.0.2]:41\n"
LOADER = TRACE + "RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed.\n"


def steps(first, last):
    return "".join(f"step {step}/200 loss {3 - step / 100:.2f}\n" for step in range(first, last + 1))


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("name", "step", "reason", "exception"),
    [
        ("died-out-of-memory.log", 20, "gpu_oom", "torch.OutOfMemoryError"),
        ("died-before-a-step.log", None, "gpu_oom", "torch.OutOfMemoryError"),
        ("died-then-peer-timed-out.log", 20, "gpu_oom", "torch.OutOfMemoryError"),
        ("died-then-launcher-stopped.log", 20, "gpu_oom", "torch.OutOfMemoryError"),
        ("died-after-an-older-error.log", 20, "exception", "KeyError"),
    ],
)
def test_the_first_real_error_of_the_last_start_is_named(name, step, reason, exception):
    run = run_of(LOGS / name)
    how, found, error, advice = run["ending"].values()
    assert (run["last_step"], how, found, error) == (step, "died", reason, f"{exception} in <module> (train.py:40)")
    assert advice


ENDS = {
    "host memory": (TRACE + "MemoryError\n", "died", "host_oom"),
    "Slurm's memory": (LOADER + "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0\n", "died", "host_oom"),
    "loader": (LOADER + LAUNCHER.format(1), "died", "loader_died"),
    "disk": (TRACE + "OSError: [Errno 28] No space left on device\n", "died", "disk_full"),
    "torch.save": (TRACE + "RuntimeError: PytorchStreamWriter failed writing file data/0\n", "died", "disk_full"),
    "a long text": (
        INNER + "RuntimeError: Ran out of memory in memory space hbm.\n" + 300 * "  Size: 2G\n",
        "died",
        "gpu_oom",
    ),
    "further lines": (TRACE + "NotFoundError: 1 error\n  a.png; No such file or directory\n", "died", "missing_file"),
    "a later command": (TRACE + KEY + "cp: a.pt: No such file or directory\n", "died", "exception"),
    "a launcher's Ctrl-C": ("[launch.py:9] The launcher received SIGINT\n", "stopped", "interrupted"),
    "another command's error": ("ActivationError: no such environment\n" + LIMIT, "stopped", "time_limit"),
    "a crash that hung": (INNER + KEY + LIMIT, "died", "exception"),
    "PowerShell": (steps(91, 200) + "System.Management.Automation.RemoteException\n", "finished", None),
    "module": (TRACE + "ModuleNotFoundError: No module named 'x'\n", "died", "missing_module"),
    "file": (TRACE + "FileNotFoundError: [Errno 2] No such file or directory: 'x'\n", "died", "missing_file"),
    "NCCL": (TRACE + "torch.distributed.DistBackendError: NCCL error in: a.cpp:1\n", "died", "nccl_error"),
    "NCCL's timeout": ("[E506 ProcessGroupNCCLUtils.cpp:9] Operation timed out\n", "died", "collective_timeout"),
    "NCCL's abort": ("[E506 ProcessGroupNCCLUtils.cpp:9] Aborting due to timeout\n", "died", "collective_timeout"),
    "a peer's echo": (TRACE + "MemoryError\n" + PEER + LAUNCHER.format(1), "died", "host_oom"),
    "a killed rank": (PEER + LAUNCHER.format(-9), "died", "killed"),
    "segfault": ("job.sh: line 3:   55 Segmentation fault      (core dumped) python a.py\n", "died", "segfault"),
    "shell's kill": ("Killed\n", "died", "killed"),
    "Hydra": (INNER + KEY + "Set the environment variable HYDRA_FULL_ERROR=1\n", "died", "exception"),
    "a logger's prefix": (prefixed("2031-05-06T09:00:00Z ", TRACE + "MemoryError\n"), "died", "host_oom"),
    "a script that goes on": (TRACE + KEY + "Training complete\n", "died", "exception"),
    "cancelled for a crash": (TRACE + KEY + SLURM.format(""), "died", "exception"),
    "time limit": (LIMIT + steps(91, 94), "stopped", "time_limit"),
    "pre-empted": (SLURM.format(" DUE TO PREEMPTION") + LOADER, "stopped", "preempted"),
    "cancelled": (SLURM.format("") + LAUNCHER.format(-15), "stopped", "cancelled"),
    "an older cancel": (LIMIT + "Loading\n" + TRACE + KEY, "died", "exception"),
    "an older crash": (TRACE + KEY + steps(1, 20) + LIMIT, "stopped", "time_limit"),
    "Ctrl-C": (INNER + "queue.Empty\n" + CHAIN + TRACE + "KeyboardInterrupt\n", "stopped", "interrupted"),
    "a failed clean-up": (INNER + "KeyboardInterrupt\n" + CHAIN + TRACE + KEY, "stopped", "interrupted"),
    "caught": (TRACE + KEY + steps(91, 200), "finished", None),
    "requeued": (LIMIT + steps(91, 200), "finished", None),
    "a thread at exit": (steps(91, 200) + "Exception in thread Thread-1:\n" + INNER + KEY, "finished", None),
    "metrics": (steps(91, 200) + "Test Error: 0.2\nValError: 0.3\n", "finished", None),
    "a warning": (steps(91, 200) + "Warning: no export. Error: CUDA error: busy\n", "finished", None),
    "a monitor": (steps(91, 200) + "Training done\na.sh: line 9: 55 Terminated  nvidia-smi\n", "finished", None),
    "early": ("Early stopping at epoch 3\n", "finished", "early_stop"),
    "patient": ("Early stopping counter: 2 of 5\n", "unknown", None),
    "one epoch": ("Epoch 3: training complete\n", "unknown", None),
    "cut off": ("", "unknown", None),
}


@pytest.mark.parametrize(("end", "how", "reason"), ENDS.values(), ids=ENDS)
def test_each_kind_of_ending(tmp_path, end, how, reason):
    ending = run_of(saved(tmp_path / "train.log", steps(1, 90) + end))["ending"]
    assert (ending["how"], ending["reason"]) == (how, reason)


def test_the_words_have_the_step_of_the_total(tmp_path):
    _, out, _ = tfwatchd("inspect", saved(tmp_path / "slurm-7.out", steps(1, 90) + LIMIT))
    assert "Stopped at step 90 of 200 (45%): Slurm's time limit." in out


@pytest.mark.parametrize(
    ("text", "level", "words"),
    [
        (steps(1, 90), "unknown", "The log ends at step 90 of 200 (45%), and does not say why."),
        (steps(1, 200), "ok", "Finished at step 200 of 200 (100%)."),
        (steps(1, 199) + "step 200/200 loss nan\n", "critical", "Ended with a NaN loss at step 200 of 200"),
        (steps(1, 90) + "Early stopping at epoch 3\n", "ok", "Stopped early at step 90 of 200 (45%)."),
    ],
    ids=["it just stops", "finished", "NaN", "early"],
)
def test_only_a_run_that_finished_is_green(tmp_path, text, level, words):
    found, sentences = reports.verdict(run_of(saved(tmp_path / "train.log", text)))
    assert (found, words in " ".join(sentences)) == (level, True)


def test_a_crash_is_shown_though_a_later_job_wrote_in_the_same_folder(tmp_path):
    saved(tmp_path / "metrics.csv", "step,loss\n1,2.0\n2,1.5\n3,1.2\n")
    saved(tmp_path / "a.log", steps(1, 90) + TRACE + KEY)
    saved(tmp_path / "b.log", steps(1, 50))
    assert "The job that wrote a.log died: KeyError in <module> (train.py:9)." in tfwatchd("inspect", tmp_path)[1]


def test_a_crash_is_not_green_and_shows_none_of_its_text(tmp_path):
    log = saved(tmp_path / "train.log", steps(1, 90) + TRACE + KEY + "PrivateError: its second line\n")
    _, out, _ = tfwatchd("inspect", log, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Died at step 90 of 200 (45%): KeyError in <module> (train.py:9)." in out
    assert '"verdict": ["critical", ["Died at step 90' in page
    assert "private" not in (out + page).lower()


def test_a_sweep_is_one_table_with_details_only_of_trouble(tmp_path):
    saved(tmp_path / "lr=1/logs/train.log", TRACE + "MemoryError\n")
    saved(tmp_path / "lr=2/logs/train.log", steps(1, 200))
    _, out, _ = tfwatchd("inspect", tmp_path)
    assert [" ".join(line.split()) for line in out.splitlines()[:3]] == [
        "RUN STEP LOSS ENDING",
        "lr=1 - - died: out of host memory",
        "lr=2 200 / 200 1 finished",
    ]
    assert (out.count("lr=1"), out.count("lr=2")) == (2, 1)


@pytest.mark.parametrize(("age_seconds", "how"), [(0, "died"), (3600, "unknown")])
def test_a_run_takes_its_ending_from_its_output_unless_it_went_on(tmp_path, age_seconds, how):
    saved(tmp_path / "run/metrics.csv", "step,loss\n1,2.0\n2,1.5\n3,1.2\n")
    output = saved(tmp_path / "train.log", TRACE + KEY)
    os.utime(output, (0, time.time() - age_seconds))
    run = run_of(tmp_path)
    assert (run["last_step"], run["outputs"], run["ending"]["how"]) == (3, [str(output)], how)


@pytest.mark.parametrize(
    ("name", "text", "later_seconds", "training", "how"),
    [
        ("eval.log", steps(1, 20), 10, steps(1, 200) + "Training complete\n", "finished"),
        ("plots.log", "", 10, steps(1, 200) + "Training complete\n", "finished"),
        ("eval.log", "", 10, None, "unknown"),
        ("slurm-8.out", "", 3600, None, "unknown"),
        ("slurm-8.out", steps(1, 90), 3600, None, "died"),
        ("resumed.log", steps(91, 120), 10, steps(1, 90) + LIMIT, "died"),
    ],
    ids=["an evaluation", "no steps", "by its name", "long after", "a crash after a hang", "a resumed training"],
)
def test_only_the_trainings_output_speaks_for_a_run(tmp_path, name, text, later_seconds, training, how):
    saved(tmp_path / "metrics.csv", "step,loss\n1,2.0\n2,1.5\n3,1.2\n")
    if training:
        saved(tmp_path / "train.log", training)
    os.utime(saved(tmp_path / name, text + TRACE + KEY), (0, time.time() + later_seconds))
    assert run_of(tmp_path)["ending"]["how"] == how


def test_outputs_that_ended_together_beside_event_files_are_runs_of_their_own(tmp_path):
    saved(tmp_path / "run/events.out.tfevents.1.host", "")
    saved(tmp_path / "crash.log", steps(1, 90) + TRACE + KEY)
    saved(tmp_path / "hang.log", steps(1, 50))
    _, out, _ = tfwatchd("inspect", tmp_path)
    rows = [(line.split()[0], "died" in line) for line in out.splitlines()[1:4]]
    assert rows == [("crash.log", True), ("hang.log", False), ("run", False)]


@pytest.mark.parametrize(("output", "errors"), [("slurm-7.out", "slurm-7.err"), ("0/stdout.log", "0/stderr.log")])
def test_a_named_output_is_read_with_the_errors_beside_it(tmp_path, output, errors):
    path = saved(tmp_path / output, steps(1, 20))
    saved(path.with_name("slurm-8.err"), TRACE + "MemoryError\n")
    assert run_of(path)["ending"]["how"] == "unknown"

    saved(tmp_path / errors, TRACE + KEY)
    run = run_of(path)
    assert (run["source"], run["last_step"]) == (str(path), 20)
    assert (run["ending"]["how"], run["ending"]["error"]) == ("died", "KeyError in <module> (train.py:9)")
    assert f"taken for this run's: {os.path.basename(errors)}" in tfwatchd("inspect", path)[1].replace(
        f"{path.parent}/", ""
    )
