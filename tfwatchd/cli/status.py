"""`tfwatchd status`: what the daemon sees, or those of several hosts, or with none the watchers of `exec`.

Scripts call it often, so the rarer ways import what only they need. That halves its time.
"""

import time
from argparse import Namespace

from tfwatchd.cli import client, output
from tfwatchd.core.errors import Failed
from tfwatchd.daemon import settings
from tfwatchd.views import terminal


def main(options: Namespace) -> None:
    if options.host:
        _show_hosts(options)
        return
    loaded = settings.of_command(options, secrets=settings.CREDENTIALS)
    with client.if_there_is_a_daemon(options):
        status = client.fetch(loaded)
        output.answer(options.json, status, terminal.lines(status))
        return
    _show_own_jobs(options, loaded)


def _show_hosts(options: Namespace) -> None:
    from tfwatchd.cli import hosts
    from tfwatchd.views import fleet, fleet_text

    answers = hosts.ask_all(hosts.of_command(options), hosts.status_of, client.TIMEOUT_SECONDS)
    merged = fleet.status(answers, time.time())
    output.answer(options.json, merged, terminal.lines(fleet_text.as_status(merged)))
    hosts.require_all(answers)


def _show_own_jobs(options: Namespace, loaded: settings.Settings) -> None:
    from tfwatchd.cli import own_jobs
    from tfwatchd.core.snapshot import Outputs

    status = own_jobs.status_of(own_jobs.find(loaded), Outputs())
    output.answer(options.json, status, terminal.lines(status))
    # Scripts learn from the exit status whether a daemon is up.
    raise Failed(f"these are only your jobs under exec and wait, since no daemon answers on {loaded.listen}")
