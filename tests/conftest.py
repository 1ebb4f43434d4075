import gc

import pytest
from hypothesis import HealthCheck, settings

from tests.samples import files
from tests.support import nvml
from tests.support.rig import Rig
from tests.support.story import Story

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The stories make millions of small objects, and each full collection would walk all that was imported.
    gc.freeze()


def pytest_runtest_setup(item):
    # A patched engine may tell another opening.
    Story.shares_openings = "monkeypatch" not in item.fixturenames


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


@pytest.fixture(scope="session")
def kept_samples(tmp_path_factory):
    return files.unpack(tmp_path_factory.mktemp("samples"))


@pytest.fixture
def real_logs(kept_samples):
    return kept_samples / "logs"


@pytest.fixture
def real_sessions(kept_samples):
    return kept_samples / "sessions"


@pytest.fixture
def real_profiles(kept_samples):
    return kept_samples / "profiles"
