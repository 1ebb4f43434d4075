"""What is stored goes by these digests, so a change to one would lose the alerts that wait for its receiver."""

import pytest

from tfwatchd.daemon import settings

SETTINGS = """
webhook = ["http://127.0.0.1:1/hook", "https://events.pagerduty.com/integration/KEY/enqueue"]

[[receivers]]
url = "http://127.0.0.1:1/hook"
reasons = "exception"
users = ["ada", "bo", "ada"]
runs = "/训练/*"
causes = []
alerts = ["TrainingStalled"]
severities = "critical"

[[receivers]]
url = { env = "URL" }
token = { env = "TOKEN" }

[[receivers]]
name = "chat"
url = "https://hooks.slack.com/services/a"

[[receivers]]
command = ["/bin/sh", "-c", "true"]
max_runs = 2
"""
# By name: key, key_with_filter, mark and address.
DIGESTS = {
    "webhook": ("e706deff998beeee", "5907d5013b43e8d7", "5907d501", "56aabfcacfc81cde"),
    "pagerduty": ("c121471d6ed92d3b", "9e4c1e6375ff3705", "9e4c1e63", "bd97852107405f4c"),
    "webhook-2": ("bd100c5367d244ef", "f8412e9febca40a7", "f8412e9f", "56aabfcacfc81cde"),
    "alertmanager": ("019bfa4c06a7bfa1", "5257ed70438a172c", "5257ed70", "8a535269d27074ab"),
    "chat": ("chat", "chat", "e00b33d1", "4bb485a3eec33fda"),
    "command": ("94047d2d8d7cba19", "53bb82c6b68060d1", "53bb82c6", "4996e90304fbf86f"),
}


@pytest.mark.parametrize("name", DIGESTS)
def test_a_receiver_keeps_the_keys_that_its_alerts_are_stored_under(tmp_path, name):
    (tmp_path / "t.toml").write_bytes(SETTINGS.encode())
    loaded = settings.load(str(tmp_path / "t.toml"), {"URL": "http://127.0.0.1:1/api/v2/alerts", "TOKEN": "t"}, {})
    (receiver,) = (receiver for receiver in loaded.receivers if receiver.name == name)
    assert (receiver.key, receiver.key_with_filter, receiver.mark, receiver.address) == DIGESTS[name]
