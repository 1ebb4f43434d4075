"""A state disk that fills, turns read-only or freezes, in the guest."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import guest
from tests.support.logs import INSTANT, Diverging
from tests.support.rig import REPOSITORY, Rig
from tfwatchd.store import database

TROUBLES = [
    ("cat /dev/zero > /mnt/disk/filler; sync", "rm /mnt/disk/filler"),
    ("chattr +i /mnt/disk/state", "chattr -i /mnt/disk/state"),
    ("fsfreeze -f /mnt/disk", "fsfreeze -u /mnt/disk"),
]


def test_alerts_go_out_whatever_the_state_disk_does_and_it_catches_up(tmp_path):
    disk = "mkfs.ext4 -q -m 0 /dev/vda 16M; mkdir /mnt/disk; mount /dev/vda /mnt/disk"
    script = f"{disk}; cd {REPOSITORY}; TMPDIR=/run {sys.executable} -B -m tests.guest.test_state_disk"
    status, output = guest.run(script, tmp_path)
    assert (status, output.count("survived")) == (0, len(TROUBLES)), output


if __name__ == "__main__":
    assert Path(guest.OUT).is_mount(), "only in the guest"
    rig = Rig(Path(tempfile.mkdtemp()))
    settings = INSTANT.format('state_dir = "/mnt/disk/state"').replace("0.05", "1", 1)
    rig.start_daemon(settings, seconds=300)
    run = Diverging(rig)
    for index, (begin, mend) in enumerate(TROUBLES):
        subprocess.run(begin, shell=True, check=False)
        run.diverges()
        rig.wait_for_alerts(2 * index + 1)
        rig.wait(lambda: "cannot keep state" in rig.status()["state_problem"])
        run.diverges(False)
        rig.wait_for_alerts(2 * index + 2)
        subprocess.run(mend, shell=True, check=True)
        rig.wait(lambda: not rig.status()["state_problem"], 60)
        print("survived", begin, flush=True)
    assert [each.incident.status for each in database.history("/mnt/disk/state", 9)] == ["resolved"] * len(TROUBLES)
    rig.daemon.terminate()
    rig.daemon.wait()
    subprocess.run("mount -o remount,ro /mnt/disk", shell=True, check=True)
    rig.start_daemon(settings, seconds=300)
    run.diverges()
    rig.wait_for_alerts(2 * len(TROUBLES) + 1)
    rig.wait(lambda: "readonly" in rig.status()["state_problem"])
    rig.close()
