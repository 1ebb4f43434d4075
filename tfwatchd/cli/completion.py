"""`tfwatchd completion`: a script that completes commands and flags in a shell."""

from argparse import Namespace

import shtab

from tfwatchd.cli.parser import build


def main(options: Namespace) -> None:
    completers = {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY, "LOGDIR": shtab.DIRECTORY}
    print(shtab.complete(build(completers), options.shell))
