"""Debian's Slurm as a cluster of one, in the guest. The host only unpacks its packages."""

import subprocess

from tests.lab.guest import CACHE

ROOT = CACHE.with_name("slurm")
PACKAGES = ["slurmd", "slurmctld", "slurm-client"]
SETTINGS = """
ClusterName=lab
SlurmctldHost=guest(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile=/mnt/out/slurmctld.log
SlurmdLogFile=/mnt/out/slurmd.log
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
MpiDefault=none
KillWait=20
AuthInfo=cred_expire=30
MessageTimeout=60
NodeName=guest NodeAddr=127.0.0.1 CPUs=1 State=UNKNOWN
PartitionName=all Nodes=guest Default=YES State=UP
"""
START = f"""
tar -C {ROOT} -c . | tar -C / -x --keep-directory-symlink --exclude=./usr/share
mkdir -p /etc/slurm /etc/munge /run/munge /run/slurm /run/slurmd /var/lib/munge /var/log/munge
echo '{SETTINGS}' > /etc/slurm/slurm.conf
printf 'CgroupPlugin=cgroup/v2\\nIgnoreSystemd=yes\\n' > /etc/slurm/cgroup.conf
mkdir -p /sys/fs/cgroup/system.slice
for folder in . system.slice; do echo +cpu +cpuset +memory > /sys/fs/cgroup/$folder/cgroup.subtree_control; done
# Slurm resolves no address on a host that has only 127.0.0.1.
ip address add 192.0.2.1/32 dev lo
echo '127.0.0.1 localhost guest' > /etc/hosts
head -c 128 /dev/urandom > /etc/munge/munge.key
chmod 600 /etc/munge/munge.key
chmod 755 /root
useradd ada
for name in slurmctld slurmd slurmstepd; do ln -s $name-wlm /usr/sbin/$name; done
munged --force
slurmctld
slurmd
"""


def prepare():
    if (ROOT / "usr/sbin/slurmd-wlm").exists():
        return
    ROOT.mkdir(parents=True, exist_ok=True)
    plan = subprocess.check_output(["apt-get", "install", "-s", "--no-install-recommends", *PACKAGES], text=True)
    missing = {*PACKAGES, *(line.split()[1] for line in plan.splitlines() if line.startswith("Inst "))}
    subprocess.run(["apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", *missing], cwd=ROOT, check=True)
    for package in ROOT.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, ROOT], check=True)
        package.unlink()


def sbatch(script, *flags):
    """A prefix that submits its command as the user ada. `script` runs it as "$@"."""
    submit = f"printf '#!/bin/sh\\n%s\\n' '{script}' > /run/job.sh; cd /tmp; exec sbatch {' '.join(flags)} /run/job.sh"
    return [
        "sh",
        "-c",
        submit.replace("sbatch", "setpriv --reuid=ada --regid=ada --clear-groups sbatch") + ' "$@"',
        "sh",
    ]
