"""A local socket, on which the kernel says who asks. It is the one way to change a daemon, or to ask a watcher."""

import contextlib
import hashlib
import json
import logging
import os
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tfwatchd import bugs
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.sources.jobs.identities import user_name

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 << 10
MAX_AT_ONCE = 4
CLIENT_SECONDS = 5
Answer = Callable[[Mapping[str, Any], str, bool], dict[str, Any]]


def of_port(port: int) -> str:
    """An abstract name, since other users may not enter the state directory."""
    return f"\0tfwatchd/port/{port}"


def of_folder(state_dir: str) -> str:
    return f"\0tfwatchd/state/{hashlib.sha256(os.fsencode(os.path.realpath(state_dir))).hexdigest()[:32]}"


def _peer_uid(channel: socket.socket) -> int:
    return int(struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])


def ask(name: str, request: Mapping[str, Any], seconds: float = 2 * CLIENT_SECONDS, uid: int | None = None) -> Any:
    """Raises OSError if nobody answers, and PermissionError if another user than `uid` would."""
    with socket.socket(socket.AF_UNIX) as channel:
        channel.settimeout(seconds)
        channel.connect(name)
        if uid not in (None, _peer_uid(channel)):
            raise PermissionError
        channel.sendall(json.dumps(request).encode() + b"\n")
        try:
            reply = json.load(channel.makefile("rb"))
        except ValueError:
            raise Failed("the daemon gave no answer; try again") from None
    if "error" in reply:
        raise (BadSettings if reply["status"] == BadSettings.exit_status else Failed)(reply["error"])
    return reply


class Control:
    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._busy: Counter[int] = Counter()  # by uid
        self._lock = threading.Lock()

    def serve(self, name: str) -> None:
        try:
            server = socket.socket(socket.AF_UNIX)
            server.bind(name)
            server.listen()
        except OSError as error:
            log.warning("other commands may not reach this one, since @%s is taken: %s", name[1:], error.strerror)
            return
        threading.Thread(target=self._accept, args=(server,), name="control", daemon=True).start()

    def _accept(self, server: socket.socket) -> None:
        while True:
            try:
                client, _ = server.accept()
            except OSError:  # out of descriptors
                time.sleep(1)
                continue
            uid = _peer_uid(client)
            with self._lock:
                if self._busy[uid] >= MAX_AT_ONCE:
                    client.close()
                    continue
                self._busy[uid] += 1
            threading.Thread(target=self._reply, args=(client, uid), daemon=True).start()

    def _reply(self, client: socket.socket, uid: int) -> None:
        with bugs.contained("a request"), contextlib.suppress(OSError), client:
            client.settimeout(CLIENT_SECONDS)
            client.sendall(json.dumps(self._result(client.makefile("rb").readline(MAX_REQUEST_BYTES), uid)).encode())
        with self._lock:
            self._busy -= Counter([uid])

    def _result(self, line: bytes, uid: int) -> dict[str, Any]:
        try:
            return self._answer(json.loads(line), user_name(uid), uid in (0, os.geteuid()))
        except Failed as failure:
            return {"error": str(failure), "status": failure.exit_status}
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return {"error": "the daemon cannot read the request", "status": BadSettings.exit_status}
