"""The references name all that the code has."""

import re

from deploy import rules
from tests.support.rig import REPOSITORY
from tfwatchd.core import causes
from tfwatchd.core.incidents import Alert
from tfwatchd.daemon import receivers, settings
from tfwatchd.notify.kinds import KINDS
from tfwatchd.views.catalog import HELP
from tfwatchd.views.metrics import CAPS


def first_column(page):
    return set(re.findall(r"^\| `([\w.]+)` \|", (REPOSITORY / "docs" / page).read_text(), re.MULTILINE))


def test_every_metric_is_documented():
    assert {name for name in first_column("metrics.md") if name.startswith("tfwatchd_")} == {
        f"tfwatchd_{name}" for name in HELP
    }


def test_every_setting_is_documented():
    assert first_column("settings.md") == set(settings.KEYS)


def test_the_runbook_says_once_when_each_alert_and_cause_fires_and_what_to_try():
    names = {rule["alert"] for group in rules.groups() for rule in group["rules"] if "alert" in rule}
    sections = re.findall(r"(?ms)^### (.*?)\n(.*?)(?=^#|\Z)", (REPOSITORY / "docs/runbook.md").read_text())
    assert sorted(name for name, _ in sections) == sorted({*names, *Alert, *causes.NAMES})
    assert [name for name, text in sections if not re.match(r"(?s)\s*\w.*\n\*\*Try:\*\* \S", text)] == []


def anchors(page):
    text = page.read_text()
    headings = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"(?m)^#+ (.*)", text)}
    return headings | set(re.findall(r'<a id="(.*?)">', text))


def test_every_link_between_pages_leads_somewhere():
    for page in (*REPOSITORY.glob("*.md"), *(REPOSITORY / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_every_kind_of_receiver_and_each_of_its_keys_is_documented():
    assert first_column("receivers.md") >= {
        *KINDS,
        *receivers.RECEIVER_KEYS,
        *receivers.SILENCE_KEYS,
    }


def test_every_counted_limit_is_documented():
    text = (REPOSITORY / "docs/settings.md").read_text()
    assert [cap for cap in (*CAPS, "requests") if f"`{cap}`" not in text] == []
