"""The source that asks NCCL's RAS."""

import time
from functools import partial

from tfwatchd.core.frame import JobReading, SourceHealth
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.frame.ras import Lag, RasAnswer
from tfwatchd.sources.linux import processes
from tfwatchd.sources.ras import answers, client
from tfwatchd.sources.worker import Worker


class Ras:
    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on
        self._worker = Worker[RasAnswer]("ras")

    def ask(self, job: JobReading | None) -> None:
        if job and self._is_on:
            self._worker.ask(partial(read, job))

    def take(self) -> tuple[RasAnswer, ...]:
        """It never waits, since an answer may take seconds. A later frame brings it."""
        answer = self._worker.take(deadline=0)
        return () if isinstance(answer, Missing) else (answer,)

    def health(self) -> SourceHealth:
        # A job that does not answer is no blindness of ours, and its answer has the reason.
        return SourceHealth("ras", "", self._worker.poll_seconds)

    def close(self) -> None:
        self._worker.close()


def read(job: JobReading) -> RasAnswer:
    lag: Lag | Missing
    try:
        reply = client.status(client.address_of(job))
        lag = answers.lag(reply, set(map(processes.inner_pid, job.pids)))
    except (answers.Unusable, OSError) as error:
        lag = Missing(str(error))
    return RasAnswer(job.key, time.monotonic(), lag)
