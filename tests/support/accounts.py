"""Writes accounts into a state directory."""

import time

from tfwatchd.core.accounts.account import Account, Outcome
from tfwatchd.store import codec, database


def account(number, name="train.py in sft", user="ada", days_ago=1, **lost_hours):
    """Of a job that held GPUs for ten hours."""
    ended, lost = time.time() - 86400 * days_ago, {cause: 3600.0 * hours for cause, hours in lost_hours.items()}
    shares = {
        "startup": 360.0,
        "other_work": 1440.0,
        "stalled": sum(lost.values()),
        "training": 34200 - sum(lost.values()),
    }
    facts = (
        f"id-{number}",
        name,
        f"/data/runs/trial-{number}",
        user,
        number,
        ended - 36000,
        ended,
        ended,
        Outcome.FINISHED,
    )
    return Account(*facts, "", 9000, 36000.0, lost, shares, shares, lost_seconds=lost)


def store(folder, accounts):
    folder.mkdir(parents=True, exist_ok=True)
    connection = database.open_to_write(str(folder))
    database.apply(connection, {("accounts", each.id): (each.seen, codec.encode(each)) for each in accounts})
    connection.close()
    return folder
