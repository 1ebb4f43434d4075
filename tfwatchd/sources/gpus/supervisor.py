"""The GPUs, as told by a child process. It is killed when NVML hangs, and ended when its handle is in the way."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tfwatchd.core.frame import Blame, GpuReading, JobReading
from tfwatchd.core.frame.missing import Missing, at_least
from tfwatchd.sources.gpus import pids, readings
from tfwatchd.sources.gpus.child import RETRY_SECONDS, START_SECONDS, Child, Failure

ANSWER_SECONDS = 10.0
# A GPU that failed is opened anew this often, since a reset leaves the old handles dead.
REOPEN_SECONDS = 60.0
# An open handle blocks a reset, a change of MIG and a driver upgrade. So after this long with no job, we only visit.
IDLE_SECONDS = 60.0
MIN_VISIT_SECONDS = 15.0
MAX_VISIT_SECONDS = 120.0
# The rest after a visit is this many times as long as it took: while all GPUs are idle, and while some have jobs.
IDLE_REST_FACTOR = 100
BUSY_REST_FACTOR = 5
AFTER_AN_ERROR_SECONDS = 3600
MAX_GPUS = 256


class GpusReport(NamedTuple):
    gpus: tuple[GpuReading, ...] | Missing
    problem: str


class Gpus:
    def __init__(self, reads_gpm: bool = True) -> None:
        self._reads_gpm = reads_gpm
        self.last_visit: GpusReport | None = None  # while we do not hold the driver
        self._child: Child | None = None
        self._survivor: Child | None = None
        self._scout: Child | None = None  # tries the GPUs that hung, so that the others are read meanwhile
        self._known: dict[str, GpuReading] = {}
        self._hanging: set[int] = set()
        self._failed_at: dict[str, float] = {}  # when each last reported an error of its own
        self._problem = ""
        self._retry_at = 0.0
        self._visit_at = 0.0
        self._scout_at = 0.0
        self._used_at = time.monotonic()
        self._reopen = False
        self._is_idle = False

    def poll(self, is_wanted: bool = False, jobs: Sequence[JobReading] = ()) -> GpusReport:
        """`is_wanted` says that some job has a GPU's device file open."""
        began = time.monotonic()
        if self._survivor and self._survivor.process.poll() is None:
            return self._failed("an NVML call hangs, and its process cannot be killed")
        if began < self._retry_at:
            return self._failed(self._problem)
        if self._child and self._reopen and began - self._child.started >= REOPEN_SECONDS:
            self._end_child()
        try:
            self._try_the_hanging()  # between visits too
            if self.last_visit and began < self._visit_at and not (is_wanted and self._is_idle):
                return self.last_visit
            self._child = self._child or Child(self._reads_gpm)
            gpus, problem = self._read(self._child, jobs)
        except Failure as failure:
            self._end_child()
            self._retry_at = time.monotonic() + failure.retry_seconds
            return self._failed(failure.problem)
        self._let_go(gpus, problem, is_wanted, time.monotonic() - began)
        return GpusReport(gpus, problem)

    def close(self) -> None:
        for child in filter(None, (self._child, self._scout)):
            child.process.kill()

    def stop(self) -> None:
        self._end_child()
        if self._scout:
            self._scout.kill()

    def _end_child(self) -> None:
        child = self._child
        self._child = None
        self._survivor = child if child and not child.kill() else None

    def _failed(self, problem: str) -> GpusReport:
        self._problem = problem
        self.last_visit = None
        return GpusReport(Missing(problem), problem)

    def _let_go(self, gpus: Sequence[GpuReading], problem: str, is_wanted: bool, seconds: float) -> None:
        now = time.monotonic()
        self._failed_at |= {gpu.uuid: now for gpu in gpus if any(error.blame is Blame.GPU for error in gpu.errors)}
        free = [gpu for gpu in gpus if not (gpu.known_processes or at_least(gpu.utilization_ratio, 0.01))]
        if is_wanted or len(free) < len(gpus):
            self._used_at = now
        self._is_idle = now - self._used_at >= IDLE_SECONDS
        awaits_a_reset = any(
            readings.needs_a_reset(gpu) or now - self._failed_at.get(gpu.uuid, -math.inf) < AFTER_AN_ERROR_SECONDS
            for gpu in free
        )
        self.last_visit = None
        if self._is_idle or awaits_a_reset:
            self._end_child()
            rest = max(MIN_VISIT_SECONDS, IDLE_REST_FACTOR * seconds) if self._is_idle else BUSY_REST_FACTOR * seconds
            self._visit_at = now + min(MAX_VISIT_SECONDS, rest)
            self.last_visit = GpusReport(tuple(replace(gpu, errors=()) for gpu in gpus), problem)

    def _try_the_hanging(self) -> None:
        """It never waits for the scout, which ends by itself once it has read them."""
        now = time.monotonic()
        scout = self._scout
        if scout is None:
            if self._hanging and now >= self._scout_at:
                self._scout = Child(reads_gpm=False)
                self._scout.ask_once(set(range(MAX_GPUS)) - self._hanging)
        elif scout.process.poll() is not None:  # one that is stuck in the driver is not doubled
            scout.kill()
            self._scout = None
            self._scout_at = now + REOPEN_SECONDS
            if scout.process.returncode == 0:
                self._hanging = set()
                self._visit_at = now
        elif now - scout.started >= START_SECONDS:
            scout.process.kill()

    def _ask(self, child: Child) -> tuple[list[dict[str, Any]], list[tuple[str, int]]]:
        child.ask(self._hanging)
        answers: list[dict[str, Any]] = []
        count = 0
        try:
            count = child.hear()["count"]
            while len(answers) < count:
                answers.append(child.hear())
            return answers, child.hear()["xids"]
        except TimeoutError:
            if len(answers) == count:
                raise Failure("an NVML call hangs", RETRY_SECONDS) from None
            self._hanging.add(len(answers))  # the next child passes it over, so that the others are read
            self._scout_at = time.monotonic() + REOPEN_SECONDS
            raise Failure(f"an NVML call hangs on GPU {len(answers)}", 0) from None

    def _read(self, child: Child, jobs: Sequence[JobReading]) -> tuple[tuple[GpuReading, ...], str]:
        answers, xids = self._ask(child)
        child.patience_seconds = ANSWER_SECONDS
        is_usual = readings.have_usual_indexes(answers)
        our_pids = pids.ours_by_listed(answers, jobs)
        gpus = {
            answer["uuid"]: readings.of(at, answer, is_usual, our_pids)
            for at, answer in enumerate(answers)
            if "uuid" in answer
        }
        self._known |= gpus
        silent = [GpuReading(gpu.index, uuid, gpu.name) for uuid, gpu in self._known.items() if uuid not in gpus]
        silent_by_index = {gpu.index: gpu for gpu in reversed(silent)}
        problems = []
        for index, answer in enumerate(answers):
            if "uuid" not in answer:
                gpu = silent_by_index.get(index, GpuReading(index, f"unknown-{index}"))
                gpus[gpu.uuid] = replace(gpu, answered=False, fault=answer.get("fault", ""))
                # One that never answered is not ours to see, as under another job's device cgroup.
                if "error" in answer and index in {*silent_by_index, *self._hanging}:
                    problems.append(f"GPU {index}: {answer['error']}")
        for gpu in silent:
            gpus.setdefault(gpu.uuid, replace(gpu, answered=False, fault="it is no longer listed"))
        for uuid, xid in xids:
            if uuid in gpus and (error := readings.error(xid)):
                gpus[uuid] = replace(gpus[uuid], errors=(*gpus[uuid].errors, error))
        self._reopen = len(problems) > len(self._hanging) or any(gpu.fault for gpu in gpus.values())
        return tuple(sorted(gpus.values(), key=lambda gpu: gpu.index)), "; ".join(problems)
