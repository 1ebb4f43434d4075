"""One key can stand in many tables, so a mistake is named by its whole path."""

import pytest

from tests.support.commands import tfwatchd

TABLES = {
    'runs."/data/*"': "stall_seconds = 10",
    "thresholds": "stall_seconds = 20",
    'jobs."/data/*"': "stall_seconds = 30",
    'runs."/data/*/b"': "stall_seconds = 40",
}


@pytest.mark.parametrize("heading", TABLES)
@pytest.mark.parametrize("mistake", ["stall_seconds = 'soon'", "stal_seconds = 5"])
def test_a_bad_key_is_named_by_its_path_and_no_other_table_is_blamed(tmp_path, heading, mistake):
    tables = TABLES | {heading: mistake}
    (tmp_path / "t.toml").write_text("".join(f"[{name}]\n{body}\n" for name, body in tables.items()))
    status, _, errors = tfwatchd("check-config", "--config", tmp_path / "t.toml")
    assert status == 2
    assert ", line" not in errors
    assert f"{heading}.{mistake.split()[0]}" in errors
