import ctypes
import subprocess

import pytest

from tests.support.rig import Rig

pytest.register_assert_rewrite("tests.launchers.scene")
CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="session", autouse=True)
def private_network():
    """The launchers listen on every address, and Ray looks for a cloud's metadata. Here they reach nothing."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "these tests need root"
    # Slurm and Open MPI want an address that is not loopback's.
    commands = ["link set lo up", "link add eth0 up type veth peer eth1", "link set eth1 up"]
    for command in [*commands, "address add 192.0.2.1/24 dev eth0"]:
        subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture
def new_host(tmp_path_factory):
    """Each has its own processes, mounts and name, and a daemon on default settings."""
    rigs = []

    def start(name):
        rig = Rig(tmp_path_factory.mktemp(name))
        rigs.append(rig)
        rig.environment |= {"HOME": str(rig.folder), "GLOO_SOCKET_IFNAME": "eth0"}
        rig.isolate(name)
        (rig.folder / "hosts").write_text(f"127.0.0.1 localhost\n192.0.2.1 {name}\n")
        assert rig.spawn("mount", ["mount", "--bind", "hosts", "/etc/hosts"]).wait() == 0
        rig.start_daemon("", discover=True, seconds=120)
        return rig

    yield start
    for rig in rigs:
        rig.close()
    for rig in rigs:
        assert "Traceback" not in rig.output()


@pytest.fixture
def hosts(new_host):
    return new_host("node1"), new_host("node2")
