"""Runs one command's file, and turns its failure into one line."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from tfwatchd.cli import command_line, parser
from tfwatchd.core.errors import Failed
from tfwatchd.core.text import clean

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    has_output = sys.stdout is not None
    # Python leaves out a stream that was closed, and the daemon needs neither.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold what the terminal's encoding lacks
    try:
        options = parser.build().parse_args(arguments)
        if webhooks := getattr(options, "webhook", None):  # before the command's slow imports, and before any fork
            command_line.hide(webhooks)
        if not has_output and options.command not in ("run", "exec"):
            raise Failed("cannot write the output: standard output is closed")
        importlib.import_module(f"tfwatchd.cli.{options.command.replace('-', '_')}").main(options)
        sys.stdout.flush()
    except Failed as failure:
        return _fail(failure)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except MemoryError:
        return _fail(Failed("ran out of memory; raise the limit, or give it a smaller file"))
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again on its way out
        what = f"use {error.filename}" if error.filename else "write the output"
        return 0 if isinstance(error, BrokenPipeError) else _fail(Failed(f"cannot {what}: {error.strerror}"))
    return 0


def _fail(failure: Failed) -> int:
    print(f"tfwatchd: {clean(str(failure), max_length=2048)}", file=sys.stderr)
    return failure.exit_status
