"""Uid 65534 is a user like any other, unless a file server has put it in the place of the real owner."""

import os
from itertools import count
from types import SimpleNamespace

import pytest

from tfwatchd.sources.linux import mounts, owners

MINORS = count(900_000)  # what a device is is remembered


@pytest.mark.parametrize("uid", [65534, 4294967294])
@pytest.mark.parametrize(
    ("kind", "seen_by", "is_anybodys"),
    [
        ("ext4", "/proc/self", False),
        ("tmpfs", "/proc/self", False),
        ("overlay", "no process", False),
        ("nfs4", "/proc/self", True),
        ("lustre", "/proc/1", True),
    ],
)
def test_a_file_of_nobodys_is_another_users_log_only_on_a_file_server(monkeypatch, uid, kind, seen_by, is_anybodys):
    minor = next(MINORS)
    mount = mounts.Mount(f"0:{minor}", "/", "/data", kind, "rw")
    monkeypatch.setattr(mounts, "read", lambda process="/proc/self": [mount] if process == seen_by else [])
    status = SimpleNamespace(st_uid=uid, st_dev=os.makedev(0, minor))
    assert owners.agree(owners.of_file(status), os.getpid()) is is_anybodys
