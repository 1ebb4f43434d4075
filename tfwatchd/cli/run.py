"""`tfwatchd run`: the daemon."""

import signal
from argparse import Namespace

from tfwatchd.daemon import logs, memory, settings


def main(options: Namespace) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon can reload
    loaded = settings.of_command(options)
    # Not those from a file: at boot a mount may come late or hang, and the daemon must start all the same.
    if options.logdirs:
        settings.check_logdirs(loaded.logdirs)
    logs.set_up(loaded.log_level)
    from tfwatchd.daemon.loop import Daemon  # a mistake above is reported without waiting for this

    memory.keep_small()
    Daemon(loaded, lambda: settings.of_command(options)).run()
