"""A simulated RAS, which talks as NCCL's src/ras/client_support.cc does. It has not been compared with a real one."""

import contextlib
import json
import re
import socket
import threading

OPERATIONS = ("Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce")
HERE, THERE = "10.0.0.1", "10.0.0.2"


def rank(pid, host=THERE, **counts):
    state = {"init_state": 0, "async_error": 0, "finalize_called": False, "destroy_flag": False, "abort_flag": False}
    return _process(pid, host) | {"status": state, "collective_counts": dict.fromkeys(OPERATIONS, 0) | counts}


def missing(pid, host=THERE, unresponsive=True, dead=False):
    return _process(pid, host) | {"status": {"unresponsive": unresponsive, "considered_dead": dead}}


def _process(pid, host):
    return {"host": host, "pid": pid, "cuda_dev": 0, "nvml_dev": 0}


def communicator(*members):
    """They are numbered in this order."""
    numbered = [{"rank": at} | member for at, member in enumerate(members)]
    present = [member for member in numbered if "collective_counts" in member]
    absent = [member for member in numbered if "collective_counts" not in member]
    counts = {"size": len(members), "ranks_count": len(present), "missing_ranks_count": len(absent)}
    return {"hash": "0x1f", "secondary_hash": "0x2e:0x3d", **counts, "ranks": present, "missing_ranks": absent}


def document(communicators, version=(2, 29, 2)):
    header = {"nccl_version": ".".join(map(str, version)), "cuda_runtime_version": 13000, "cuda_driver_version": 13000}
    body = {"timestamp": "2026-01-01 00:00:00", "communicators_count": len(communicators)}
    footer = {"ras": {"collection_time_sec": 0.001, "timeouts_count": 0}}
    text = json.dumps(header | body | {"communicators": communicators} | footer, indent=2) + "\n"
    if version < (2, 29):  # these really leave out a comma
        text = re.sub(r',(\n +"status": \{\n +"unresponsive")', r"\1", text)
    return text.encode()


class Server:
    """`communicators` is called for each status. `misbehaves`, if it is set, takes the connection instead."""

    def __init__(self, communicators, version=(2, 29, 2), listener=None):
        self.communicators, self.version, self.misbehaves, self.clients = communicators, version, None, 0
        self.listener = listener or socket.create_server(("127.0.0.1", 0), reuse_port=True)
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                self.clients += 1
                with client, contextlib.suppress(OSError):
                    self._talk(client)

    def _talk(self, client):
        wants_json = False
        with client.makefile() as lines:
            for line in lines:
                command = line.strip().lower()
                if re.fullmatch(r"timeout \d+", command):
                    client.sendall(b"OK\n")
                elif command in ("set format json", "set format text") and self.version >= (2, 28, 7):
                    wants_json = command.endswith("json")
                    client.sendall(b"OK\n")
                elif command not in ("status", "verbose status"):
                    client.sendall(f"ERROR: Unknown command {line}".encode())
                elif self.misbehaves:
                    return self.misbehaves(client)
                else:
                    text = b"NCCL version\n\nJob summary\n===========\n"
                    return client.sendall(document(self.communicators(), self.version) if wants_json else text)
        return None
