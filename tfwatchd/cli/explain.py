"""`tfwatchd explain`: what each job is doing, and why an alert has or has not fired."""

from argparse import Namespace

from tfwatchd.cli import output
from tfwatchd.cli.status import fetch
from tfwatchd.daemon import settings
from tfwatchd.views import choice, explanations


def main(options: Namespace) -> None:
    loaded = settings.of_command(options, secrets=settings.CREDENTIALS)
    document = fetch(loaded, "/api/v1/explain")
    if options.which is not None:
        document["jobs"] = [choice.job(document["jobs"], options.which)]
    output.answer(options.json, document, list(explanations.lines(document["jobs"])) or ["No job is running."])
