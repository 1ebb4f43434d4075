"""`tfwatchd exec`: one job under a watcher of its own."""

import os
import sys
from argparse import Namespace

from tfwatchd.core.errors import BadSettings
from tfwatchd.core.text import OWN_LINE
from tfwatchd.daemon import settings
from tfwatchd.wrapper.parent import Parent

_UNDER_SRUN = "Slurm starts the tasks of srun, so exec cannot see them hang. Use: srun tfwatchd exec -- COMMAND"


def main(options: Namespace) -> None:
    command = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not (command and command[0]):
        raise BadSettings("exec needs a command, as in: tfwatchd exec -- python train.py")
    if options.restarts < 0:
        raise BadSettings(f"--restarts must be 0 or more, not {options.restarts}")
    if os.path.basename(command[0]) == "srun":
        print(f"{OWN_LINE}{_UNDER_SRUN}", file=sys.stderr, flush=True)
    loaded = settings.of_command(options)
    os._exit(Parent(command, loaded, options.restarts).run())  # its threads may be inside a write
