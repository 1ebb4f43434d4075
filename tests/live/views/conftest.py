import pytest

from tests.support import browser


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as launched:
        yield launched
