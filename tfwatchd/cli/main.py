"""The command line: parses it, and runs one command's file."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tfwatchd import __version__
from tfwatchd.core.text import clean
from tfwatchd.daemon.errors import BadSettings, Failed

_EXAMPLES = """\
examples:
  tfwatchd run
  tfwatchd run ~/runs --webhook https://alerts.example.org/hook
  tfwatchd status
  tfwatchd incidents
  tfwatchd demo
"""
_WEBHOOK = "where to send alerts: a webhook, Slack, Discord, Alertmanager and more, by the URL; may be repeated"
_STATE_DIR = "where incidents and unsent alerts are kept (default ~/.local/state/tfwatchd/HOST)"
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadSettings(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tfwatchd",
        description="Tells you when a training job is stuck or starved, and why.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tfwatchd {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, has_settings: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False
        )
        if has_settings:
            added.add_argument("--config", metavar="FILE", help="a TOML file of settings")
        return added

    run = command("run", "watch training jobs, serve metrics and send alerts")
    run.add_argument(
        "logdirs",
        metavar="LOGDIR",
        nargs="*",
        help="a folder with TensorBoard logs, at any depth; with none, live runs are found",
    )
    run.add_argument("--listen", metavar="HOST:PORT", help="where to serve HTTP (default 127.0.0.1:9606)")
    run.add_argument("--webhook", metavar="URL", action="append", help=_WEBHOOK)
    run.add_argument("--state-dir", metavar="DIR", help=_STATE_DIR)
    run.add_argument("--interval", metavar="SECONDS", help="the time between two looks (default 3)")

    status = command("status", "show what the running daemon sees")
    status.add_argument("--listen", metavar="HOST:PORT", help="where the daemon listens (default 127.0.0.1:9606)")
    status.add_argument("--json", action="store_true", help="print /api/v1/status")

    incidents = command("incidents", "list past incidents, or tell one as a timeline")
    incidents.add_argument("id", metavar="ID", nargs="?", help="an incident's id, or the start of it")
    incidents.add_argument("--json", action="store_true", help="print JSON")
    incidents.add_argument("--export", metavar="FILE", help="write its recording, for replay or a bug report")
    incidents.add_argument("--state-dir", metavar="DIR", help=_STATE_DIR)

    replay = command("replay", "run a recording through the rules again, with the thresholds of --config if given")
    replay.add_argument("file", metavar="FILE", help="what incidents --export wrote")
    replay.add_argument("--json", action="store_true", help="print JSON")

    test_alert = command("test-alert", "send a test to each receiver, and show what it answers")
    test_alert.add_argument("--webhook", metavar="URL", action="append", help=_WEBHOOK)

    command("check-config", "check the settings and the log directories, and start nothing")
    command("demo", "watch a real TensorFlow job run well, starve, recover and hang", has_settings=False)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold what the terminal's encoding lacks
    try:
        options = _parser().parse_args(arguments)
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
