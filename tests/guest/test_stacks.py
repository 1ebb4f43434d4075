"""Who may read and see stacks: the hardened unit, three users and a container, in the guest."""

import json
import re
import sys

from tests.guest.test_service import PREAMBLE, wheels  # noqa: F401
from tests.lab import guest

SCRIPT = f"""
useradd --create-home bob
echo 1 > /proc/sys/kernel/yama/ptrace_scope
as_bob() {{ setpriv --reuid=bob --regid=bob --clear-groups env HOME=/home/bob "$@"; }}
stalls() {{ [ "$(journalctl -t tfwatchd -o cat | grep -c TrainingStalled:)" -ge $1 ]; }}
until_stalls() {{
    set +x
    for _ in $(seq 100); do stalls $1 && set -x && return; sleep 3; done
    journalctl -n 40; exit 1
}}
systemd/install
systemd-analyze security tfwatchd | tail -1

rights() {{ spy=/proc/$(pgrep -nx py-spy); grep -hE '^CapEff|address space' $spy/status $spy/limits; }}
(set +xe; until rights > {guest.OUT}/rights 2>/dev/null; do sleep 1; done) &
plan home /home/ada/run; train home &
wait_for '/home/ada/run is written by'
sleep 40
plan home /home/ada/run ', "step": "block"'
until_stalls 1
as_bob tfwatchd status --json > {guest.OUT}/default.json
as_bob tfwatchd stacks $(pgrep -nu ada) > {guest.OUT}/bob.txt 2>&1 || true
as_ada tfwatchd doctor > {guest.OUT}/doctor.txt || true
pkill -u ada

sed -i '1i stacks = true' /etc/tfwatchd/tfwatchd.toml
systemctl restart tfwatchd
plan home /home/ada/again; train home &
plan boxed /mnt/boxed
bwrap --unshare-pid --ro-bind / / --dev /dev --proc /proc --cap-add ALL \\
    --perms 1777 --tmpfs /mnt --perms 1777 --tmpfs /dev/shm \\
    setpriv --reuid=bob --regid=bob --clear-groups {sys.executable} -B tests/trainers/bare_loop.py /run/boxed &
wait_for '/home/ada/again is written by'
wait_for '/mnt/boxed is written by'
sleep 40
plan home /home/ada/again ', "step": "block"'
plan boxed /mnt/boxed ', "step": "block"'
until_stalls 3
tfwatchd status --json > {guest.OUT}/allowed.json
"""


def test_the_service_reads_every_users_stacks_and_shows_their_lines_only_if_told_to(tmp_path):
    status, output = guest.run(PREAMBLE + SCRIPT, tmp_path, systemd=True, seconds=2400)
    assert status == 0, output
    default, allowed = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("default", "allowed"))
    assert (default["advice"], [alert["where"] for alert in default["alerts"]]) == ([], [""])
    assert "harness.py" not in json.dumps(default) + (tmp_path / "bob.txt").read_text()
    assert "permission is denied" in (tmp_path / "bob.txt").read_text()
    assert "kernel.yama.ptrace_scope=0" in (tmp_path / "doctor.txt").read_text()
    assert {each["run"]: "is in _pause (harness.py:" in each["where"] for each in allowed["alerts"]} == {
        "/home/ada/again": True,
        "/mnt/boxed": True,
    }
    rights = (tmp_path / "rights").read_text()
    assert int(re.search(r"CapEff:\s+(\w+)", rights)[1], 16) == 1 << 2 | 1 << 19  # to read files, and to attach
    assert re.search(r"address space\s+1073741824", rights)
