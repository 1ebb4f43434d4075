"""`tfwatchd test-alert`: sends an alert and its resolution to each receiver, and reports what it answers."""

import os
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import clean
from tfwatchd.daemon import settings
from tfwatchd.notify import kinds
from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Answer, Receiver


def _try(receiver: Receiver, notice: Notice) -> Answer:
    if receiver.caution.dry_run:
        return Answer("not run, since dry_run is set", delivered=True)
    answer = kinds.send(receiver, [notice])
    if not answer.delivered or not receiver.send_resolved:
        return answer
    time.sleep(kinds.KINDS[receiver.kind].spacing_seconds)
    ending = kinds.send(receiver, [replace(notice, ended_wall_time=time.time())])
    if ending.delivered:
        return answer
    return ending._replace(text=f"it took the alert, but not its resolution: {ending.text}")


def main(options: Namespace) -> None:
    receivers = settings.of_command(options).receivers
    if not receivers:
        raise BadSettings("there is no receiver to try; pass --webhook URL, or --config with [[receivers]]")
    labels = {"alertname": "TestAlert", "severity": "warning", "cause": "unknown", "run": ""}
    notice = Notice(
        f"test-{time.time_ns():x}",
        labels | {"host": clean(os.uname().nodename)},
        summary="This is a test: alerts from tfwatchd arrive here.",
        evidence="somebody ran tfwatchd test-alert.",
        advice="Nothing is wrong.",
        started_wall_time=time.time(),
    )
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda receiver: _try(receiver, notice), receivers))
    for receiver, answer in zip(receivers, answers, strict=True):
        print(f"{receiver.name}: {'delivered' if answer.delivered else 'FAILED'} ({answer.text})", flush=True)
    if failed := sum(not answer.delivered for answer in answers):
        raise Failed(f"the test did not reach {failed} of {len(answers)} receivers")
