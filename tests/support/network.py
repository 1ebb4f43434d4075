"""Hosts made of namespaces, each with a daemon. Their bridge reaches nothing but one receiver."""

import contextlib
import json
import os
import subprocess
import sys
import time
from functools import partial

import psutil

from tests.support.rig import REPOSITORY, TFWATCHD, Rig

SWITCH = "10.77.0.254"
_RECEIVES = """
import json, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]:
            print(json.dumps({"status": alert["status"]} | alert["labels"] | alert["annotations"]), flush=True)
        self.send_response(200)
        self.end_headers()
    def log_message(self, *_):
        pass
import socketserver
socketserver.TCPServer(("", 80), Handler).serve_forever()
"""
_GETS = "import sys, urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())"


def address(index):
    return f"10.77.0.{index + 1}"


class Network:
    def __init__(self, folder, count):
        self.rig = Rig(folder)
        self.rig.environment |= {"GLOO_SOCKET_IFNAME": "eth0", "no_proxy": "*", "PYTHONPATH": str(REPOSITORY)}
        self.count = count
        self._user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self._hosts = []

    def start(self):
        names = "".join(f"{address(index)} host{index}\n" for index in range(self.count))
        (self.rig.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        bridge = f"ip link add hub type bridge && ip address add {SWITCH}/24 dev hub && ip link set hub up"
        user = ["--user", "--map-root-user"] if self._user else []
        holder = self._hold("switch", ["unshare", *user, "--net"], bridge)
        switch = ["nsenter", f"--target={holder.pid}", *self._user, "--net"]
        self.rig.spawn("alerts", [*switch, sys.executable, "-c", _RECEIVES])
        for index in range(self.count):
            self._add_host(switch, index)

    def _hold(self, name, prefix, setup):
        holder = self.rig.spawn(name, [*prefix, "sh", "-c", f"{setup} && echo ready && exec sleep 1d"])
        self.rig.wait(lambda: "ready" in self.rig.output(name))
        return holder

    def _add_host(self, switch, index):
        name = f"host{index}"
        flags = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        setup = f"hostname {name} && mount --bind hosts /etc/hosts && ip link set lo up"
        (init,) = psutil.Process(self._hold(name, [*switch, "unshare", *flags], setup).pid).children()
        self._hosts.append(["nsenter", f"--target={init.pid}", *self._user, "--net", "--uts", "--pid", "--mount"])
        cable = f"ip link add {name} master hub up type veth peer name eth0 netns {init.pid}"
        subprocess.run([*switch, *cable.split()], check=True)
        self.run(index, "sh", "-c", f"ip address add {address(index)}/24 dev eth0 && ip link set eth0 up")

    def spawn(self, index, name, command, folder):
        return self.rig.spawn(name, [*self._hosts[index], "env", f"--chdir={folder}", *command])

    def run(self, index, *command):
        line = [*self._hosts[index], *map(str, command)]
        return subprocess.run(line, env=self.rig.environment, capture_output=True, text=True, check=True).stdout

    def start_daemons(self, settings):
        folder = self.rig.folder
        (folder / "tfwatchd.toml").write_text(settings)
        for index in range(self.count):
            flags = ["--config", "tfwatchd.toml", "--state-dir", f"state{index}", "--webhook", f"http://{SWITCH}/"]
            self.spawn(index, f"daemon{index}", [TFWATCHD, "run", "--listen", "127.0.0.1:9606", *flags], folder)
        for index in range(self.count):
            self.rig.wait(partial(self._is_ready, index), 90)

    def _is_ready(self, index):
        with contextlib.suppress(subprocess.CalledProcessError):
            return self.status(index)
        return time.sleep(0.5)

    def status(self, index):
        return json.loads(self.run(index, sys.executable, "-S", "-c", _GETS, "http://127.0.0.1:9606/api/v1/status"))

    @property
    def alerts(self):
        """Each is its status, labels and annotations in one."""
        return [json.loads(line) for line in self.rig.output("alerts").split("\n")[:-1]]
