"""How a job ended: its status, the rank that failed first and why, and whether somebody asked it to stop."""

import os
import re
import signal
import time
from functools import partial

from tfwatchd.core.frame import ChildExit, Exit
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits
from tfwatchd.sources.jobs import interrupts, last_words, outputs, wrappers
from tfwatchd.sources.jobs.last_words import LastWords
from tfwatchd.sources.jobs.outputs import Text
from tfwatchd.sources.jobs.watched import Watched
from tfwatchd.sources.linux.exits import Exits
from tfwatchd.sources.linux.guarded import Attempts

READ_SECONDS = 0.7
# A job may save before it goes. One that outlasts this has caught the signal and gone on.
STOPPING_SECONDS = 600


class Endings:
    def __init__(self, heard: Exits) -> None:
        self._heard, self._attempts = heard, Attempts(READ_SECONDS)

    def of(self, job: Watched, status: int | Missing) -> tuple[Exit, str]:
        """With its last error, which no frame may hold."""
        lead = ChildExit(job.stat.pid, 0, known(status) or 0, job.rank_of(job.stat.pid))
        # The others fail, or are stopped, because of the first.
        failed = [each for each in (*job.failed_ranks, lead) if exits.is_failure(each.wait_status) and status != 0]
        if not failed:
            return Exit(job.stat.key, status, pid=lead.pid, rank=lead.rank), ""
        failed.sort(key=lambda each: self._heard.position(each.pid))
        texts = self._attempts.run(job.stat.key, job.uid, partial(outputs.texts, list(job.outputs.items()))) or []
        culprit, words = _first_to_fail(job, failed, texts)
        is_interrupted = os.WIFEXITED(culprit.wait_status) and (
            signal.SIGINT in (self._heard.status(pid, None) for pid in job.readers)
            or any(interrupts.is_told_by(text.lines) for text in texts)
        )
        ended = Exit(
            job.stat.key,
            culprit.wait_status,
            pid=culprit.pid,
            rank=culprit.rank,
            asked_to_stop=is_interrupted,
            reason=words and words.reason,
        )
        return ended, words.line if words else ""


def _first_to_fail(job: Watched, failed: list[ChildExit], texts: list[Text]) -> tuple[ChildExit, LastWords | None]:
    """A rank that has raised can hang on its way out, and so end after those that timed out waiting for it."""
    said: dict[int | None, LastWords] = {}  # by pid
    for text in texts:
        for each in last_words.read(text.lines):
            rank = job.ranks.get(each.rank) if each.rank is not None else None
            said.setdefault(rank.pid if rank else text.pid, each)
    first = failed[0]
    words = said.get(first.pid) or said.get(None)
    causes = [(pid, each) for pid, each in said.items() if pid is not None and not each.follows]
    if words and words.follows and causes:
        pid, words = causes[0]
        first = next((each for each in failed if each.pid == pid), first._replace(pid=pid, rank=job.rank_of(pid)))
    return first, words


def was_stopped(job: Watched) -> bool:
    """By `exec`, or by a signal that passed through it."""
    times = (text for _, text in wrappers.notes(job.wrapper, wrappers.STOPPED) if re.fullmatch("[0-9]{1,12}", text))
    return any(max(job.stat.started_wall_time, time.time() - STOPPING_SECONDS) <= int(each) for each in times)
