"""What `top --host` shows. Each host is followed on a thread of its own, so the screen never waits for one."""

import io
import threading
import time
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

from tfwatchd.cli import client, hosts
from tfwatchd.cli.output import PlainConsole
from tfwatchd.daemon.settings import Settings
from tfwatchd.views import fleet, fleet_text, screen
from tfwatchd.views.fleet import Answer
from tfwatchd.views.screen import Seen
from tfwatchd.views.text import Styled

_TRIAL_SIZE = (200, 10**6)  # with every column and every row


class Hosts:
    note = Styled("From the daemons of --host.", "dim")

    def __init__(self, asked: Mapping[str, Settings]) -> None:
        self._chosen = ""
        self._answers: dict[str, Answer] = {}
        self._wakers: dict[str, threading.Event] = {}
        for host, loaded in asked.items():
            self._answers[host] = Answer(host, problem="has not answered yet")
            self._wakers[host] = threading.Event()
            threading.Thread(target=self._follow, args=(host, loaded), daemon=True).start()
        self.refresh()

    def refresh(self) -> None:
        self.seen = _seen(list(self._answers.values()), self._chosen)

    def choose(self, key: str) -> None:
        if key != self._chosen:
            self._chosen = key
            self._wakers.get(key.partition(" ")[0], threading.Event()).set()
            self.refresh()

    def _follow(self, host: str, loaded: Settings) -> None:
        while True:
            self._wakers[host].clear()
            question = hosts.Question(host, loaded, partial(self._ask, host), client.TIMEOUT_SECONDS)
            self._answers[host] = question.answer()
            question.join()  # or a host that trickles would gather our threads
            self._wakers[host].wait(loaded.interval)

    def _ask(self, host: str, loaded: Settings) -> dict[str, Any]:
        chosen = self._chosen
        rates = client.fetch(loaded, f"/api/v1/history?points={screen.SPARK_CELLS}")["steps_per_second"]
        document: dict[str, Any] = hosts.status_of(loaded)
        document["rates"] = {fleet_text.key_on(host, key): series for key, series in rates.items()}
        document["charts"] = {}
        chosen_host, _, key = chosen.partition(" ")
        if chosen_host == host:
            document["charts"][chosen] = client.fetch(
                loaded, f"/api/v1/history?{urlencode({'key': key, 'points': 300})}"
            )
        console = PlainConsole(io.StringIO())
        console.size = _TRIAL_SIZE
        screen.draw(console, _seen([Answer(host, document)], chosen), 0, self.note)
        return document


def _seen(answers: list[Answer], chosen: str) -> Seen:
    rates: dict[str, Any] = {}
    charts: dict[str, Any] = {}
    for answer in answers:
        rates |= answer.document.get("rates", {})
        charts |= answer.document.get("charts", {})
    return Seen(fleet_text.as_status(fleet.status(answers, time.time())), rates, charts.get(chosen, {}))
