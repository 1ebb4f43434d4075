import pytest
from hypothesis import HealthCheck, settings

from tests.support import nvml
from tests.support.rig import Rig

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(("tests/core/", "tests/lab/")):
            item.add_marker("replay")


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()
    if rig.daemon:
        assert "Traceback" not in rig.output()


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(nvml_library, rig, monkeypatch):
    """A stand-in GPU driver, for this process's children and the rig's."""
    driver = nvml.Driver(nvml_library, rig.folder / "driver")
    rig.environment |= driver.environment
    for name, value in driver.environment.items():
        monkeypatch.setenv(name, value)
    return driver
