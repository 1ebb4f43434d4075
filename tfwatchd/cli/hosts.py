"""Asks the daemons of --host at once, so that one that hangs or sends nonsense costs only itself."""

import threading
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tfwatchd import __version__
from tfwatchd.cli import client, host_lists
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.daemon import settings, values
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import fleet, fleet_text, strict_json, terminal
from tfwatchd.views.fleet import Answer

# It fetches a host's document, and shows it once to nobody: one that cannot be shown then fails on its own thread.
Ask = Callable[[Settings], Any]


def of_command(options: Namespace) -> dict[str, Settings]:
    """By each host's name. They differ only in `listen`."""
    if any(map(vars(options).get, ("listen", "state_dir", "logdirs"))):
        raise BadSettings("--host names the daemons to ask, so it does not go with --listen, --state-dir or a LOGDIR")
    loaded = settings.of_command(options, secrets=settings.CREDENTIALS)
    with values.at("--host"):
        addresses = host_lists.addresses(options.host, loaded.listen.port)
    return {name: replace(loaded, listen=address) for name, address in addresses.items()}


class Question(threading.Thread):
    """A socket's timeout ends neither a slow lookup of a name nor a reply that trickles, so nobody waits for it."""

    def __init__(self, host: str, loaded: Settings, ask: Ask, seconds: float) -> None:
        super().__init__(daemon=True)
        self._loaded = loaded
        self._ask = ask
        self._deadline = time.monotonic() + seconds
        self._answer = Answer(host, problem="does not answer (timed out)")
        self.start()

    def run(self) -> None:
        host = self._answer.host
        try:
            self._answer = Answer(host, self._ask(self._loaded))
        except Failed as failure:
            self._answer = Answer(host, problem=getattr(failure, "predicate", str(failure)))
        except Exception:  # a document of another shape can fail in any way
            self._answer = Answer(
                host, problem=f"sends what tfwatchd {__version__} cannot read; is it another version?"
            )

    def answer(self) -> Answer:
        self.join(self._deadline - time.monotonic())
        return self._answer


def ask_all(hosts: Mapping[str, Settings], ask: Ask, seconds: float) -> list[Answer]:
    questions = [Question(host, loaded, ask, seconds) for host, loaded in hosts.items()]
    return list(map(Question.answer, questions))


def status_of(loaded: Settings) -> Any:
    document = strict_json.strict(client.fetch(loaded))
    client.get(loaded, "/readyz")  # a daemon whose loop has stopped still serves what it saw last
    terminal.render(fleet_text.as_status(fleet.status([Answer("", document)], 0)))
    return document


def require_all(answers: list[Answer]) -> None:
    if missing := fleet_text.missing(fleet.hosts(answers)):
        raise Failed(missing[0])
