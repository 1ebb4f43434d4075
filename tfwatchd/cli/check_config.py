"""`tfwatchd check-config`: whether the settings hold."""

from argparse import Namespace

from tfwatchd.core.text import clean
from tfwatchd.daemon import settings
from tfwatchd.daemon.access import Access


def main(options: Namespace) -> None:
    loaded = settings.of_command(options)
    settings.check_logdirs(loaded.logdirs)
    Access(loaded)
    receivers = [f"{receiver.name} ({receiver.kind})" for receiver in loaded.receivers]
    print("The settings are valid.")
    print(f"logdirs: {', '.join(map(clean, loaded.logdirs)) or 'none'}")
    print(f"listen: {loaded.listen}")
    print(f"receivers: {', '.join(receivers) or 'none'}")
    print(f"state_dir: {clean(loaded.state_dir)}")
    print(f"interval: {loaded.interval:g} s")
