"""`tfwatchd silence`: stops one job's alerts from being sent."""

import contextlib
import os
from argparse import Namespace
from typing import Any

from tfwatchd.cli import output
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.daemon import control, settings, values
from tfwatchd.views.text import clock


def main(options: Namespace) -> None:
    length = vars(options)["for"]
    if options.which is None and (length or options.end):
        raise BadSettings("--for and --end need a JOB; tfwatchd status lists the jobs")
    if length and options.end:
        raise BadSettings("give --for or --end, not both")
    with values.at("--for"):
        seconds = values.seconds(length or "2h")
    path = os.path.abspath(options.which or "")
    reply = _ask(options, {"job": options.which, "path": path, "seconds": seconds, "end": options.end})
    lines = [_line(silence, options.end) for silence in reply["silences"]]
    output.answer(options.json, reply, lines or ["No job is silenced."])


def _ask(options: Namespace, request: dict[str, Any]) -> Any:
    """A daemon is found by its port or by its state directory. If only one is given, the other is not tried."""
    loaded = settings.of_command(options, secrets=())
    sockets = {}
    if options.listen or not options.state_dir:
        sockets[f"on {loaded.listen}"] = control.of_port(loaded.listen.port)
    if options.state_dir or not options.listen:
        sockets[f"for {loaded.state_dir}"] = control.of_folder(loaded.state_dir)
    for name in sockets.values():
        with contextlib.suppress(OSError):
            return control.ask(name, request)
    raise Failed(f"no daemon on this host answers {next(iter(sockets))}; pass its --listen or --state-dir")


def _line(silence: dict[str, Any], has_ended: bool) -> str:
    if has_ended:
        return f"{silence['title']} is no longer silenced."
    return f"{silence['title']} is silenced until {clock(silence['until'])}, by {silence['by']}."
