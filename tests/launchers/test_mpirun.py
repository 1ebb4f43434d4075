"""Real Open MPI on two hosts."""

import os

import pytest

from tests.launchers import scene


@pytest.mark.parametrize("version", [4, 5])
def test_a_save_is_quiet_and_a_hang_pages_once(hosts, version):
    first, second = hosts
    # In place of ssh, a shell on the second host takes its command from a pipe.
    pipe = second.folder / "commands"
    os.mkfifo(pipe)
    second.spawn("shell", ["sh", "-c", f'eval "$(cat {pipe})"; sleep 1d'])
    agent = first.folder / "agent"
    agent.write_text(f'#!/bin/sh\nshift\necho "$*" > {pipe}\nexec sleep 1d\n')
    agent.chmod(0o755)
    mpirun = [scene.BUILD / f"openmpi{version}/bin/mpirun", "--allow-run-as-root", "--bind-to", "none"]
    mpirun += ["--mca", "plm_rsh_agent", agent, "--host", "node1:2,node2:2"]

    trainer = first.start_trainer("launched", prefix=mpirun, store=scene.STORE)
    scene.saves_and_then_hangs(hosts, trainer, "mpi-")
