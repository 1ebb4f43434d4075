"""`tfwatchd wait`: until a job that already runs has ended."""

import math
import time
from argparse import Namespace

from tfwatchd.cli import chosen
from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.errors import Failed
from tfwatchd.core.text import clean, duration
from tfwatchd.daemon import settings, values
from tfwatchd.views import accounts
from tfwatchd.wrapper.guest import TIMEOUT_STATUS
from tfwatchd.wrapper.waiter import Waiter


class TimedOut(Failed):
    exit_status = TIMEOUT_STATUS


def main(options: Namespace) -> None:
    with values.at("--timeout"):
        seconds = math.inf if options.timeout is None else values.seconds(options.timeout)
    deadline = time.monotonic() + seconds
    loaded = settings.of_command(options)
    job = chosen.process(options)
    waiter = Waiter(job, loaded)
    watch = waiter.guest.watch
    try:
        has_ended = waiter.until(deadline)
    finally:
        watch.close()
    if not has_ended:
        raise TimedOut(f"{job.shown_name} (pid {job.pid}) still runs after {duration(seconds)}")
    ended = watch.journal.accounts
    for line in filter(None, [accounts.headline(ended), waiter.guest.detail, accounts.figures(ended)]):
        print(clean(line, max_length=4096))
    # An evaluation that finishes does not mend the training before it.
    if ended[-1].outcome is not Outcome.FINISHED or any(account.outcome is Outcome.DIVERGED for account in ended):
        raise SystemExit(1)
