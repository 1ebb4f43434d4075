"""What a real process waits for, as an ordinary user sees it where Yama hides its system call."""

import os
import subprocess
import sys

import pytest

from tests.support.waiting import wait_for
from tfwatchd.core.frame import MainWait
from tfwatchd.sources.linux import kernel, processes, waits
from tfwatchd.sources.linux.access import DIRECT

SOCKET = (
    "import socket; server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())"
)


def asleep_in(rig, code, **options):
    process = rig.spawn("job", [sys.executable, "-c", f"print('ready', flush=True); {code}"], **options)
    wait_for(lambda: "ready" in rig.output("job"))
    wait_for(lambda: kernel.read_or_empty(f"/proc/{process.pid}/wchan").startswith(("wait_woken", "ep_", "do_epoll")))
    return process


@pytest.mark.parametrize(
    ("code", "awaited"), [("print(input())", MainWait.TERMINAL), (f"{SOCKET}.recv(1)", MainWait.NETWORK)]
)
def test_a_socket_is_not_taken_for_a_prompt_and_the_prompt_loses_no_key(rig, code, awaited):
    may_not_attach = DIRECT._replace(read_file=lambda _: "")
    keyboard, terminal = os.openpty()
    rig.on_close(os.close, keyboard)
    rig.on_close(os.close, terminal)
    process = asleep_in(rig, code, stdin=terminal)
    os.write(keyboard, b"half a ")
    wait_for(lambda: waits.awaited(processes.read_stat(process.pid), may_not_attach) is awaited)
    os.write(keyboard, b"line\n")
    if awaited is MainWait.TERMINAL:
        assert (process.wait(30), rig.output("job")) == (0, "ready\nhalf a line\n")


@pytest.mark.parametrize(
    ("code", "is_outside"), [("import asyncio; asyncio.run(asyncio.sleep(60))", False), (f"{SOCKET}.recv(1)", True)]
)
def test_a_wait_in_an_event_loop_is_told_from_one_in_a_cell(rig, code, is_outside):
    process = asleep_in(rig, code, stdin=subprocess.DEVNULL)
    assert waits.is_outside_its_event_loop(processes.read_stat(process.pid)) is is_outside
