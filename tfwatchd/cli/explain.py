"""`tfwatchd explain`: what each job is doing, and why an alert has or has not fired."""

from argparse import Namespace
from typing import Any

from tfwatchd.cli import output, own_jobs
from tfwatchd.cli.client import fetch, if_there_is_a_daemon
from tfwatchd.daemon import settings
from tfwatchd.views import choice, explanations, rows


def _document(options: Namespace) -> Any:
    loaded = settings.of_command(options, secrets=settings.CREDENTIALS)
    with if_there_is_a_daemon(options):
        return fetch(loaded, "/api/v1/explain")
    return own_jobs.explanation_of(own_jobs.find(loaded))


def main(options: Namespace) -> None:
    document = _document(options)
    if options.which is not None:
        document["jobs"] = [choice.job(document["jobs"], options.which)]
    output.answer(options.json, document, list(explanations.lines(document["jobs"])) or [rows.NO_JOB])
