"""The units under real systemd, in the guest, installed as the manual says."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.lab import guest
from tests.support.rig import REPOSITORY

WHEELS = guest.CACHE.with_name("wheels")
PREAMBLE = f"""
set -x
chmod 755 /root
useradd --create-home ada
chmod 700 /home/ada
cd {REPOSITORY}
# The guest has no network, and compiling takes it minutes.
export PIP_NO_INDEX=1 PIP_FIND_LINKS={WHEELS} PIP_CONFIG_FILE=/dev/null PIP_COMPILE=0 PYTHON={sys._base_executable}
runtime=/run/user/$(id -u ada)
as_ada() {{ setpriv --reuid=ada --regid=ada --clear-groups env HOME=/home/ada XDG_RUNTIME_DIR=$runtime "$@"; }}
plan() {{ echo "{{\\"logdir\\": \\"$2\\", \\"step_seconds\\": 0.2$3}}" > /run/next; mv /run/next /run/$1; }}
train() {{ as_ada {sys.executable} -B tests/trainers/bare_loop.py /run/$1; }}
wait_for() {{
    set +x
    for _ in $(seq 100); do
        [ "$(journalctl -t tfwatchd -t systemd -o cat | grep -c "$1")" -ge ${{2:-1}} ] && set -x && return
        sleep 3
    done
    journalctl -t tfwatchd -t systemd -n 60; exit 1
}}
"""
RECEIVER = """
import http.server

class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(200)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", 8099), Receiver).serve_forever()
"""
RECIPE = re.search(r"### A fleet.*?```sh\n(.*?)```", (REPOSITORY / "docs/start.md").read_text(), re.DOTALL)[1]
FLEET = f"""
({sys.executable} -c {shlex.quote(RECEIVER)} > {guest.OUT}/received 2>/dev/null &)
sudo() {{ "$@"; }}
{RECIPE.replace("URL", "http://127.0.0.1:8099/")}
"""
SYSTEM = """
mkswap -q /dev/vda; swapon /dev/vda
systemd-analyze verify tfwatchd.service
systemd-analyze security tfwatchd | tail -1

plan home /home/ada/run; train home &
plan tmp /tmp/run ', "data_set_mib": 400, "records": 400'; train tmp &
wait_for '/home/ada/run is written by'
wait_for '/tmp/run is written by'
sleep 20
plan home /home/ada/run ', "step": "crash"'
wait_for 'TrainingDied: .*/home/ada/run) died: '

# Memory that cannot be swapped pushes out half of the job. With a tenth out, the disk keeps up and no step is late.
mkdir /mnt/pinned; mount -t ramfs ramfs /mnt/pinned
head -c $(awk '/MemAvailable/ {print $2 + 300000 "K"}' /proc/meminfo) /dev/zero > /mnt/pinned/ballast &
wait_for '/tmp/run) .* because it is swapping'
grep VmSwap /proc/$(systemctl show -P MainPID tfwatchd)/status
pkill -u ada; wait; umount /mnt/pinned

echo 'log_level = "debug"' >> /etc/tfwatchd/tfwatchd.toml
systemctl reload tfwatchd
wait_for 'the settings are reloaded' 2
kill -STOP $(systemctl show -P MainPID tfwatchd)
wait_for 'Watchdog timeout'
until [ "$(systemctl show -P NRestarts tfwatchd) $(systemctl is-active tfwatchd)" = "1 active" ]; do sleep 3; done

systemd-run --scope --unit=docker-1234 sleep 1d &
touch /dev/nvidiactl
echo '# an earlier release' >> /etc/systemd/system/tfwatchd.service
systemd/install
systemctl stop docker-1234.scope
echo releases: $(ls /opt/tfwatchd | grep -c release)
tfwatchd incidents

systemd/install --remove --purge
echo left: $(ls -d /opt/tfwatchd /etc/tfwatchd /var/lib/tfwatchd /usr/local/bin/tfwatchd 2>/dev/null) \\
    $(find /etc/systemd -name 'tfwatchd*') $(getent passwd tfwatchd) $(pgrep -f 'bin/tfwatchd') end
"""
USER = """
install -d -o ada -m 700 $runtime
mkdir -p /run/systemd/system/user@.service.d
printf '[Service]\\nPAMName=\\nEnvironment=XDG_RUNTIME_DIR=%s\\n' $runtime \\
    > /run/systemd/system/user@.service.d/a.conf
systemctl start user@$(id -u ada)
as_ada systemd/install --user
plan home /home/ada/run; train home &
wait_for '/home/ada/run is written by'
sleep 30
plan home /home/ada/run ', "step": "block"'
wait_for 'TrainingStalled: .*/home/ada/run'
as_ada systemd/install --user --remove --purge
echo left: $(find /home/ada -name 'tfwatchd*') $(pgrep -f 'bin/tfwatchd') end
"""


@pytest.fixture(scope="module", autouse=True)
def wheels():
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", WHEELS, "hatchling", REPOSITORY]
    subprocess.run(download, check=True)


def test_the_system_service_from_its_install_to_its_removal(tmp_path):
    status, output = guest.run(PREAMBLE + FLEET + SYSTEM, tmp_path, disk_iops=(200,), systemd=True, seconds=2400)
    assert status == 0, output
    assert float(re.search(r"exposure level for tfwatchd.service: ([\d.]+)", output)[1]) < 4
    assert re.search(r"^VmSwap:\s+0 kB", output, re.MULTILINE)
    assert "could take the GPUs from these containers:\ndocker-1234.scope" in output
    assert "\nreleases: 1\n" in output
    received = (tmp_path / "received").read_text()
    assert ("TestAlert" in received, "TrainingDied" in received) == (True, True)
    assert re.search(r"TrainingDied +a crash +/home/ada/run", output)
    assert "\nleft: end\n" in output


def test_the_user_service_from_its_install_to_its_removal(tmp_path):
    status, output = guest.run(PREAMBLE + USER, tmp_path, systemd=True, seconds=2400)
    assert status == 0, output
    assert "\nleft: end\n" in output
