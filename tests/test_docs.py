"""The references name all that the code has."""

import re

from tests.support.rig import REPOSITORY
from tfwatchd.core.incidents import Alert
from tfwatchd.daemon import receivers, settings
from tfwatchd.notify.kinds import KINDS
from tfwatchd.views.catalog import HELP


def first_column(page):
    return set(re.findall(r"^\| `([\w.]+)` \|", (REPOSITORY / "docs" / page).read_text(), re.MULTILINE))


def test_every_metric_is_documented():
    assert {name for name in first_column("metrics.md") if name.startswith("tfwatchd_")} == {
        f"tfwatchd_{name}" for name in HELP
    }


def test_every_setting_is_documented():
    assert first_column("settings.md") == set(settings.KEYS)


def test_every_alert_and_cause_is_documented():
    causes = {path.stem for path in (REPOSITORY / "tfwatchd/core/causes").glob("[a-z]*.py")}
    assert first_column("alerts.md") == {*Alert, *causes}


def test_every_kind_of_receiver_and_each_of_its_keys_is_documented():
    assert first_column("receivers.md") >= {*KINDS, *receivers.RECEIVER_KEYS, *receivers.SILENCE_KEYS}
