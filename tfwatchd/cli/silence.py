"""`tfwatchd silence`: stops one job's alerts from being sent."""

import contextlib
import os
from argparse import Namespace

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.daemon import control, settings, values
from tfwatchd.views import strict_json, terminal
from tfwatchd.views.reports import clock


def main(options: Namespace) -> None:
    given, wanted = vars(options)["for"], options.which
    if wanted is None and (given or options.end):
        raise BadSettings("--for and --end need a JOB; tfwatchd status lists the jobs")
    if given and options.end:
        raise BadSettings("give --for or --end, not both")
    try:
        seconds = values.seconds(given or "2h")
    except ValueError as error:
        raise BadSettings(f"--for: {error}") from None
    loaded = settings.load(options.config, os.environ, vars(options), secrets=())
    places = [(control.of_port(loaded.listen.port), f"on {loaded.listen}")] * bool(
        options.listen or not options.state_dir
    )
    places += [(control.of_folder(loaded.state_dir), f"for {loaded.state_dir}")] * bool(
        options.state_dir or not options.listen
    )
    request = {"job": wanted, "path": os.path.abspath(wanted or ""), "seconds": seconds, "end": options.end}
    for name, _ in places:
        with contextlib.suppress(OSError):
            reply = control.ask(name, request)
            break
    else:
        raise Failed(f"no daemon on this host answers {places[0][1]}; pass its --listen or --state-dir")
    if options.json:
        return print(strict_json.pretty(reply))
    lines = [
        f"{each['title']} is no longer silenced."
        if options.end
        else f"{each['title']} is silenced until {clock(each['until'])}, by {each['by']}."
        for each in reply["silences"]
    ]
    print(terminal.text(lines or ["No job is silenced."]), end="")
