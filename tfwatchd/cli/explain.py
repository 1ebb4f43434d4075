"""`tfwatchd explain`: what each job is doing, and why an alert has or has not fired."""

import os
from argparse import Namespace

from tfwatchd.cli import output
from tfwatchd.cli.status import fetch
from tfwatchd.daemon import settings
from tfwatchd.views import choice, explanations, strict_json


def main(options: Namespace) -> None:
    loaded = settings.load(options.config, os.environ, vars(options), secrets=settings.CREDENTIALS)
    document = fetch(loaded, "/api/v1/explain")
    if options.which is not None:
        document["jobs"] = [choice.job(document["jobs"], options.which)]
    if options.json:
        print(strict_json.pretty(document))
    else:
        output.show(list(explanations.lines(document["jobs"])) or ["No job is running."])
