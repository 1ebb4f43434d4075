"""Runs one command's file, and turns its failure into one line."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from tfwatchd.cli import parser
from tfwatchd.core.errors import Failed
from tfwatchd.core.text import clean

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold what the terminal's encoding lacks
    try:
        options = parser.build().parse_args(arguments)
        importlib.import_module(f"tfwatchd.cli.{options.command.replace('-', '_')}").main(options)
        sys.stdout.flush()
    except Failed as failure:
        print(f"tfwatchd: {clean(str(failure), max_length=2048)}", file=sys.stderr)
        return failure.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on its way out
    return 0
