import pytest

from tests.support.rig import Rig


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """One rig for a whole file. Its jobs mostly sleep, so they share their start and the daemon's waits."""
    rig = Rig(tmp_path_factory.mktemp("host"))
    yield rig
    rig.close()
    assert "Traceback" not in rig.output()
