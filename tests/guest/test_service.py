"""The unit under real systemd, in the guest."""

import sys

from tests.lab import guest
from tests.support.rig import REPOSITORY, TFWATCHD

# The checkout's Python may be under /root, which the job's user and the service's must be able to enter.
SCRIPT = f"""
chmod 755 /root
useradd --system tfwatchd
useradd --create-home ada
chmod 700 /home/ada
mkdir -p /opt/tfwatchd/bin /etc/tfwatchd
ln -s {TFWATCHD} /opt/tfwatchd/bin/
printf 'logdirs = ["/home"]\\n' > /etc/tfwatchd/tfwatchd.toml
cp {REPOSITORY}/systemd/tfwatchd.service /etc/systemd/system/
systemd-analyze verify tfwatchd.service
systemctl daemon-reload
systemctl start tfwatchd
systemctl is-active tfwatchd

wait_for() {{
    for _ in $(seq 120); do journalctl -u tfwatchd | grep -q "$1" && return; sleep 2; done
    journalctl -u tfwatchd; exit 1
}}
echo '{{"logdir": "/home/ada/run"}}' > /run/plan
setpriv --reuid=ada --regid=ada --clear-groups {sys.executable} {REPOSITORY}/tests/trainers/bare_loop.py /run/plan &
wait_for 'is written by process'
sleep 10
echo '{{"logdir": "/home/ada/run", "step": "crash"}}' > /run/next && mv /run/next /run/plan
wait_for TrainingDied
systemctl stop tfwatchd
systemctl show -p Result tfwatchd
journalctl -u tfwatchd -p warning -o cat
"""


def test_the_service_becomes_ready_sees_another_users_job_crash_and_stops_cleanly(tmp_path):
    status, output = guest.run(SCRIPT, tmp_path, systemd=True)
    assert status == 0, output
    assert "TrainingDied: /home/ada/run crashed. Evidence: process" in output
    assert "Result=success" in output
