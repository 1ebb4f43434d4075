"""Runs a command in this process, as a user would see it."""

import contextlib
import io
import json

from tfwatchd.cli.main import main


def tfwatchd(*arguments):
    """Its exit status, output and errors."""
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        status = main(list(map(str, arguments)))
    return status, out.getvalue(), errors.getvalue()


def profile(*arguments):
    status, out, errors = tfwatchd("profile", *arguments, "--json")
    assert status == 0, errors
    return json.loads(out, parse_constant=lambda name: 1 / 0)


def advice(document):
    return {each["name"]: each["summary"] for each in document["advice"]}
