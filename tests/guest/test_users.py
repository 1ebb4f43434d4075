"""Two users and a daemon without root, in the guest."""

import json
import sys

from tests.lab import guest
from tests.support.rig import QUICK, REPOSITORY, TFWATCHD

SCRIPT = f"""
chmod 755 /root
cat > /run/settings.toml <<END{QUICK.replace("0.5", "2")}END
as() {{ user=$1; shift; setpriv --reuid=$user --regid=$user --clear-groups "$@"; }}
plan() {{ echo "{{\\"logdir\\": \\"/home/$1/run\\", \\"step\\": \\"$2\\"}}" > /run/next; mv /run/next /run/$1; }}
wait_for() {{
    for _ in $(seq 150); do grep -q "$1" /run/log && return; sleep 2; done
    cat /run/log; exit 1
}}
for name in ada bob; do
    useradd --create-home $name
    plan $name
    as $name {sys.executable} {REPOSITORY}/tests/trainers/bare_loop.py /run/$name &
done
as ada {TFWATCHD} run --config /run/settings.toml 2> /run/log &
wait_for 'is written by process'
sleep 30
# Emulated, the polling of a "hang" costs enough to pass for slow steps.
plan ada block; plan bob block
wait_for TrainingStalled
sleep 10
{TFWATCHD} status --json > {guest.OUT}/status.json
"""


def test_without_root_it_watches_its_own_users_jobs_and_says_what_it_cannot_see(tmp_path):
    status, output = guest.run(SCRIPT, tmp_path)
    assert status == 0, output
    seen = json.loads((tmp_path / "status.json").read_text())
    assert [(each["alert"], each["cause"], each["run"], each["labels"]) for each in seen["alerts"]] == [
        ("TrainingStalled", "deadlock", "/home/ada/run", {"name": "bare_loop.py", "user": "ada"})
    ]
    assert [each["name"] for each in seen["advice"]] == ["out_of_sight"]
    assert "of other users cannot be inspected" in seen["advice"][0]["summary"]
