"""The last error line of a dead job."""

import os

import pytest

from tfwatchd.sources.jobs.outputs import Output, last_error


def output(path, text):
    path.write_bytes(text)
    return Output(str(path), path.stat().st_ino, os.getuid())


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (b"Traceback:\n  File x\nValueError: bad \xff\x1b[0m\nwandb: done\n", "ValueError: bad \ufffd\\x1b[0m"),
        (
            b"[rank1]: torch.OutOfMemoryError: CUDA out of memory.\ntorch.distributed.ChildFailedError: \n",
            "[rank1]: torch.OutOfMemoryError: CUDA out of memory.",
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
