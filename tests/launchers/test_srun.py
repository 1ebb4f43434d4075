"""Debian's Slurm on two hosts, without cgroups."""

import os

from tests.lab import slurm
from tests.launchers import scene

SETTINGS = """
ClusterName=lab
SlurmctldHost=node1(192.0.2.1)
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=60
SlurmdParameters=config_overrides
NodeName=node1 NodeAddr=192.0.2.1 Port=7001 CPUs=2
NodeName=node2 NodeAddr=192.0.2.1 Port=7002 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# The packages lie over this host's /usr, which no other host sees.
INSTALL = f"""
mount -t tmpfs none /run
mkdir -p /run/munge /run/slurm /run/slurmd /run/links/sbin
for name in slurmctld slurmd slurmstepd; do ln -s $name-wlm /run/links/sbin/$name; done
mount -t overlay none -o lowerdir=/run/links:{slurm.ROOT.resolve()}/usr:/usr /usr
munged --force --key-file=munge.key --log-file=munged.log --seed-file=munged.seed
"""


def test_a_save_is_quiet_and_a_hang_pages_once(hosts):
    first, _ = hosts
    key = os.urandom(128)
    for host in hosts:
        (host.folder / "munge.key").write_bytes(key)
        (host.folder / "slurm.conf").write_text(SETTINGS)
        host.environment["SLURM_CONF"] = str(host.folder / "slurm.conf")
        assert host.spawn("install", ["sh", "-ec", INSTALL]).wait() == 0, host.output("install")
        host.spawn("slurmd", ["slurmd", "-D"])
    first.spawn("slurmctld", ["slurmctld", "-D"])
    script = first.folder / "job.sh"
    script.write_text('#!/bin/sh\nsrun "$@"\n')

    sbatch = ["sbatch", "--nodes=2", "--ntasks-per-node=2", "--output=job.log", script]
    trainer = first.start_trainer("launched", prefix=sbatch, store=scene.STORE)
    scene.saves_and_then_hangs(hosts, trainer, "slurm-1.0")
