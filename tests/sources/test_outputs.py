"""Why a job died, by the end of its output."""

import json
import os

import pytest

from tfwatchd.formats.endings import crash_reason
from tfwatchd.sources.jobs.outputs import Output, tail

TRACE = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
ASSERT = "torch.AcceleratorError: CUDA error: device-side assert triggered\nFor debugging consider passing X=1\n"
TIMEOUT = "[E1226 03:00:00.1 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation timeout: Work\n"
LAUNCHER = f"W1226 Sending process 7 closing signal SIGTERM\n{TRACE}torch.distributed.errors.ChildFailedError: \n"
STEPS = "step 1 loss 2.5\n"


def output(path, text):
    path.write_bytes(text)
    return Output(str(path), path.stat().st_ino, os.getuid())


def last_error(place):
    return "".join(each.line for each in crash_reason.read(tail(place)))


def of_rank(rank, text):
    return "".join(f"[rank{rank}]: {line}" for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TRACE + OOM, "gpu_oom"),
        (TRACE + OOM + "\r 12%|#   | 12/100\n" + LAUNCHER, "gpu_oom"),
        (f"{TRACE}{OOM}\nDuring handling of the above exception, another occurred:\n\n{TRACE}KeyError: 1\n", "gpu_oom"),
        (TRACE + "RuntimeError: CUDA error: out of memory\n", "gpu_oom"),
        (
            TRACE + "errors.ResourceExhaustedError: Graph execution error:\nOOM when allocating on device:GPU:0\n",
            "gpu_oom",
        ),
        (TRACE + "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate\n", "gpu_oom"),
        (TRACE + ASSERT, "cuda_error"),
        (TRACE + "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED\n", "cuda_error"),
        (
            "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: misaligned\n",
            "cuda_error",
        ),
        (TIMEOUT + "terminate called after throwing an instance of 'c10::DistBackendError'\n", "collective_timeout"),
        (TRACE + "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 5000ms for recv op\n", "collective_timeout"),
        (TRACE + "MemoryError\n", "host_oom"),
        (TRACE + OOM + STEPS + TRACE + "KeyError: 'label'\n", "exception"),
        ("UserWarning: on CUDA out of memory, lower the batch size\nKeyError: 'label'\n", "exception"),
        (TRACE + OOM + 200 * STEPS, None),
        (TRACE + OOM + 200 * STEPS + "Exception in thread Thread-1:\n" + TRACE + "EOFError\n", None),
        (STEPS + LAUNCHER, None),
    ],
)
def test_the_kind_is_that_of_the_error_that_ended_it(text, reason):
    assert [each.reason for each in crash_reason.read(text.splitlines())] == [reason] * bool(reason)


@pytest.mark.parametrize("prefix", ["", " 3: ", "[default1]:"])
def test_each_rank_in_a_shared_output_has_its_own(prefix):
    text = of_rank(2, TRACE + ASSERT) + "[rank0]:" + TIMEOUT + "frame #0: c10::Error\n" * 150 + LAUNCHER
    found = crash_reason.read([prefix + line for line in text.splitlines()])
    assert [(each.rank, each.reason, each.follows) for each in found] == [
        (2, "cuda_error", False),
        (0, "collective_timeout", True),
    ]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (b"Traceback:\n  File x\nValueError: bad \xff\x1b[0m\nwandb: done\n", "ValueError: bad \ufffd\\x1b[0m"),
        (
            b"[rank1]: torch.OutOfMemoryError: CUDA out of memory.\ntorch.distributed.ChildFailedError: \n",
            "torch.OutOfMemoryError: CUDA out of memory.",
        ),
        (
            b"OSError: https://ada:pw@host/a?sig=abc, hf_abcdef or api_key=xyz",
            "OSError: https://...@host/a?... ... or api_key=...",
        ),
        (b"step 10 loss 0.5\n", ""),
    ],
)
def test_the_error_that_matters_is_found_and_its_secrets_are_left_out(tmp_path, text, line):
    assert last_error(output(tmp_path / "out", text)) == line


def test_a_containers_log_is_unwrapped(tmp_path):
    records = "".join(json.dumps({"log": line}) + "\n" for line in (TRACE + OOM).splitlines(keepends=True))
    assert last_error(output(tmp_path / "out", records.encode())._replace(is_wrapped=True)) == OOM.strip()


def test_another_file_in_its_place_is_not_read(tmp_path):
    own = output(tmp_path / "out", b"")
    output(tmp_path / "private", b"Error: private")
    os.replace(tmp_path / "private", tmp_path / "out")
    assert last_error(own) == ""


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a second user")
def test_where_the_kernel_gives_no_inode_only_what_the_jobs_user_may_read_is_read(tmp_path):
    unknown = output(tmp_path / "out", b"Error: a line")._replace(inode=None, uid=61001)
    (tmp_path / "out").chmod(0o600)
    assert last_error(unknown) == ""
    os.chown(tmp_path / "out", 61001, 61001)
    assert last_error(unknown) == "Error: a line"
