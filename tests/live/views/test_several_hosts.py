"""--host over real daemons, one of which is stopped: its kernel accepts, and it never answers."""

import json
import re
import signal
import socket
import subprocess

from tests.live.views.test_top import Terminal
from tests.support.rig import BRISK, patched


def test_a_stopped_daemon_delays_no_other(rig):
    hosts, daemons = [], []
    for name in ("daemon", "second", "third"):
        (rig.logs / name).mkdir()
        rig.start_daemon(f'state_dir = "{name}-state"\n{BRISK}', rig.logs / name, name=name)
        hosts.append(rig.address)
        daemons.append(rig.daemon)
    job = rig.start_trainer("bare_loop", "third/run")
    rig.wait_for_baseline("third/run")
    daemons[0].send_signal(signal.SIGSTOP)

    # With no timeout to speak of, the last host can only be asked while the first still is.
    with socket.create_server(("127.0.0.1", 0)) as last:
        last.settimeout(60)
        patient = patched("import tfwatchd.cli.client as client", "client.TIMEOUT_SECONDS = 3600")
        listed = ",".join([*hosts, f"127.0.0.1:{last.getsockname()[1]}"])
        asking = rig.spawn("status", [*patient, "status", "--json", "--host", listed], stderr=subprocess.DEVNULL)
        last.accept()[0].close()
    assert asking.poll() is None
    daemons[0].send_signal(signal.SIGCONT)
    assert asking.wait(60) == 1
    assert [host["up"] for host in json.loads(rig.output("status"))["hosts"]] == [True, True, True, False]

    daemons[0].send_signal(signal.SIGSTOP)
    flags = ["--host", ",".join(hosts)]
    done = rig.tfwatchd("status", *flags)
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        1,
        "2 of 3 hosts answered: Some jobs may be missing.",
    )
    assert re.search(rf"(?m)^{hosts[0]} .* does not answer \(timed out\)$", done.stdout)
    assert re.search(rf"(?m)^{hosts[2]} +bare_loop.py .* training", done.stdout)

    terminal = Terminal(rig, "top", *flags, "--interval", "0.5", columns=140)
    assert re.search(rf"{hosts[0]} .* does not answer", terminal.shows("does not answer (timed out)"))
    job.do(step="hang")
    terminal.shows("makes no progress")
    daemons[0].send_signal(signal.SIGCONT)
    terminal.shows("3 of 3 hosts answered: 1 job needs attention")
    terminal.shows("CPU cores")
    terminal.tmux("send-keys", "q")
    assert terminal.shows("exit").strip().endswith("exit 0 icanon")

    def reported():
        return [job["hosts"] for job in json.loads(rig.tfwatchd("report", "--json", *flags).stdout)["jobs"]]

    job.process.kill()
    assert rig.wait(reported, 60) == [[hosts[2]]]
