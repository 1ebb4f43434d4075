"""`tfwatchd exec`: one job under a watcher of its own."""

import os
from argparse import Namespace

from tfwatchd.core.errors import BadSettings
from tfwatchd.daemon import settings
from tfwatchd.wrapper.parent import Parent


def main(options: Namespace) -> None:
    command = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not (command and command[0]):
        raise BadSettings("exec needs a command, as in: tfwatchd exec -- python train.py")
    if options.restarts < 0:
        raise BadSettings(f"--restarts must be 0 or more, not {options.restarts}")
    loaded = settings.of_command(options)
    os._exit(Parent(command, loaded, options.restarts).run())  # its threads may be inside a write
