"""Makes jobs of the processes that write a run, use a GPU or are ranks, and learns how they end."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from tfwatchd import bugs
from tfwatchd.core.fairness import in_turns
from tfwatchd.core.frame import Error, Exit, JobReading
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits
from tfwatchd.formats.endings.crash_reason import Crash
from tfwatchd.sources.jobs import wrappers
from tfwatchd.sources.jobs.endings import Endings, was_stopped
from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.jobs.outputs import Outputs
from tfwatchd.sources.jobs.reader import Reader
from tfwatchd.sources.jobs.watched import Watched
from tfwatchd.sources.linux import kernel, owners, processes
from tfwatchd.sources.linux.access import DIRECT, Access
from tfwatchd.sources.linux.exits import Exits
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs import links
from tfwatchd.sources.runs.files import LogFile
from tfwatchd.sources.runs.links import Linker

MAX_JOBS = 500
# A launcher gives the other ranks 30 s to go, and then meets the other hosts again.
RESTART_SECONDS = 120
# A job can end just after its console was read, so what it flushed then comes with the second look.
LAST_READINGS = 2


class JobsReport(NamedTuple):
    jobs: tuple[JobReading, ...] | Missing = ()
    exits: tuple[Exit, ...] = ()
    open_names: frozenset[str] = frozenset()  # of event files that have a writer, however old their last record
    dropped: Mapping[str, int] = {}
    links: Mapping[str, str] = {}  # the key of each linked log's job, by the log's path
    errors: tuple[Error, ...] = ()
    crashes: Mapping[int | None, Crash] = {}  # of the jobs that have just ended, by pid
    unfound: tuple[str, ...] = ()  # the keys of an earlier daemon's jobs that live, and are not found again yet

    def late(self, why: Missing) -> "JobsReport":
        """The same links, with no news of the jobs."""
        return self._replace(jobs=why, exits=(), errors=())


def _by_importance(jobs: Sequence[Watched]) -> list[int]:
    """The processes whose exits are to be heard."""
    tiers = (
        [(job.uid, job.stat.pid) for job in jobs],
        [(job.uid, stat.pid) for job in jobs for stat in job.ranks.values()],
        [(job.uid, pid) for job in jobs for pid in (job.stat.parent, *job.readers, *job.others) if pid],
    )
    return [pid for _, pid in in_turns(chain(*tiers), itemgetter(0))]


class Jobs:
    def __init__(self, inherited: Iterable[JobReading] = (), access: Access = DIRECT) -> None:
        """`inherited` are the jobs of an earlier daemon."""
        self._inherited = list(inherited)
        self._unfound: set[str] = set()
        self._jobs: dict[str, Watched] = {}
        self._former: dict[str, Watched] = {}  # from before a restart or new settings; only their ends are looked for
        self._errors: list[Error] = []
        self._identities = Identities()
        self._dropped: Counter[str] = Counter()
        self._linker = Linker(self._identities)
        self._exits = Exits()
        self._reader = Reader(self._identities, self._exits, self._dropped, access)
        self._endings = Endings(self._exits, self._identities)
        self._crashes: dict[int | None, Crash] = {}

    def poll(
        self,
        table: ProcessTable,
        files: Iterable[LogFile],
        working_pids: Collection[int] = (),
        max_sample_age: Mapping[str, float] = {},
        remembered: Collection[tuple[str, str]] = (),
        steady_jobs: Collection[str] = (),
        driver_pids: Collection[int] = (),
    ) -> JobsReport:
        """`working_pids` use a GPU or are ranks. `driver_pids` are no jobs, whatever they log.

        `max_sample_age` says by key how old a job's reading may get. Its end is looked for every time.
        """
        by_path = {file.path: file for file in files}
        self._reader.begin_a_tick(table, steady_jobs)
        linked = {path for job in self._jobs.values() for path in job.links}
        found = list(self._linker.find(by_path, linked, remembered, self._reader.ranks))
        self._errors = []
        self._crashes = {}
        exits = list(self._take_over())
        for file in by_path.values():
            if file.is_late:
                self._add_late(file)
        for job in (*self._jobs.values(), *self._former.values()):
            with self._contained(job):
                exits += filter(None, [self._check(job, by_path)])
        for stat, link in found:
            if writer := self._job_of_writer(stat):
                writer.add_link(link)
        self._read_all(job for key, job in self._jobs.items() if job.is_due(max_sample_age.get(key, 0)))
        self._add_those_with_no_log(working_pids, driver_pids)

        jobs = self._jobs.values()
        self._dropped["exits"] += self._exits.watch(_by_importance([*jobs, *self._former.values()]))
        held = {link.file.name for job in jobs for link in links.held(job.links)}
        readings = tuple(job.cadence.last for job in jobs if job.cadence.last)
        keys = {path: job.stat.key for job in jobs for path in job.links}
        errors = tuple(self._errors)
        names = self._linker.unclaimed | held
        unfound = tuple(sorted(self._unfound & self._former.keys()))
        return JobsReport(readings, tuple(exits), names, dict(self._dropped), keys, errors, self._crashes, unfound)

    def forget(self) -> None:
        """Each job must be found anew."""
        self._former = self._former | self._jobs
        self._jobs = {}
        self._unfound.clear()
        self._linker = Linker(self._identities)

    def close(self) -> None:
        self._exits.close()

    def _take_over(self) -> Iterator[Exit]:
        """Yields the ends of the inherited jobs that are gone, and awaits those of the others."""
        while self._inherited:
            reading = self._inherited.pop()
            stat = processes.reread(reading)
            if stat and not stat.ended:
                job = Watched(stat, owners.of_process(stat.pid), wrapper=wrappers.above(stat))
                job.outputs[stat.pid] = Outputs(places=reading.outputs)
                self._former[stat.key] = job
                self._unfound.add(stat.key)
            else:
                ended, crash = self._endings.of_missed(reading)
                self._crashes[ended.pid] = crash
                yield ended

    @contextlib.contextmanager
    def _contained(self, job: Watched) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError):
                kernel.raise_if_ours(error)
            bugs.note("the reading of a job", error)
            last = job.cadence.last
            name = type(error).__name__
            unread = Error("processes", name, job.stat.key, pid=job.stat.pid, labels=(("pid", str(job.stat.pid)),))
            self._errors.append(Error.of_job("processes", name, last) if last else unread)

    def _add_those_with_no_log(self, working_pids: Collection[int], driver_pids: Collection[int]) -> None:
        """Also drops the drivers, and the jobs that have no log and need one."""
        unknown = set(working_pids).difference(*(job.pids for job in self._jobs.values()))
        strangers = [stat for stat in processes.read_stats(unknown) if not stat.ended]
        if strangers:  # one may be the new child of a job that was passed over
            self._read_all(job for job in self._jobs.values() if job.cadence.ticks)
        # Parents first, so that their children are known by the time that their turn comes.
        for stat in sorted(strangers, key=lambda stat: stat.start_ticks):
            if not any(job.has(stat.pid) for job in self._jobs.values()):
                # The first rank is the likeliest to log later, and the job then stays the same.
                first = next(iter(self._reader.ranks.around(stat).values()), stat)
                self._read_all(filter(None, [self._add(stat if first.key in self._jobs else first)]))
        for key, job in list(self._jobs.items()):
            job.needs_no_log |= not job.pids.isdisjoint(working_pids)
            has_no_claim = not job.links and (not job.needs_no_log or self._is_part_of_another(job))
            if has_no_claim or job.stat.pid in driver_pids:
                del self._jobs[key]

    def _is_part_of_another(self, job: Watched) -> bool:
        """Of two with no log, the later is part of the earlier."""
        position = list(self._jobs).index(job.stat.key)
        return any(
            other.has(job.stat.pid) and (bool(other.links) or index < position)
            for index, other in enumerate(self._jobs.values())
        )

    def _job_of_writer(self, stat: Stat) -> Watched | None:
        """Ranks that each have a log are one job. Any other writer is a job of its own, even inside another."""
        if stat.key in self._jobs:
            return self._jobs[stat.key]
        ranks = {rank.key for rank in self._reader.ranks.around(stat).values()}
        return next((job for key, job in self._jobs.items() if key in ranks and job.links), None) or self._add(stat)

    def _add_late(self, file: LogFile) -> None:
        """A process that held all of its output back shows only as it ends that it was a job."""
        claim = file.claim
        if not (claim.writers and claim.identity) or file.owner not in (None, 0, claim.identity.uid):
            return
        if job := self._job_of_writer(claim.writers[0]):
            job.add_link(links.Link(file, None))
            if job.cadence.last is None:
                with self._contained(job):
                    job.cadence.last = self._reader.without_processes(job)

    def _add(self, stat: Stat) -> Watched | None:
        uid = owners.of_process(stat.pid)
        if len(self._jobs) >= MAX_JOBS:
            self._dropped["jobs"] += 1
            counts = Counter(job.uid for job in self._jobs.values())
            ((greediest, most),) = counts.most_common(1)
            if counts[uid] + 1 >= most:
                return None
            del self._jobs[next(key for key, job in reversed(self._jobs.items()) if job.uid == greediest)]
        self._former.pop(stat.key, None)
        self._jobs[stat.key] = Watched(stat, uid)
        return self._jobs[stat.key]

    def _check(self, job: Watched, files: Mapping[str, LogFile]) -> Exit | None:
        stat = processes.reread(job.stat)
        if stat is None or stat.parent != job.stat.parent:
            status = known(self._exits.status(job.stat.parent, None))
            if status and not exits.is_failure(status):
                job.parent_stopped = time.monotonic()
        if stat is None or stat.ended:
            return self._end(job, stat, files)
        job.stat = stat
        self._linker.check(job.links, files, [stat.pid, *(rank.pid for rank in job.ranks.values())])
        job.printed_bytes |= {link.file.inode: link.file.size for link in job.links.values()}
        return None

    def _end(self, job: Watched, zombie: Stat | None, files: Mapping[str, LogFile]) -> Exit | None:
        status = self._exits.status(job.stat.pid, zombie)
        now = time.monotonic()
        job.looks_gone += 1
        job.gone_since = job.gone_since or now
        # The status can follow the process's end by a moment, and so can the rank whose failure ended it.
        if job.looks_gone == 1 and (isinstance(status, Missing) or len(job.ranks) > 1):
            return None
        if job.looks_gone <= LAST_READINGS and files.keys() & job.consoles:
            return None
        restarted = False
        if job.launcher and processes.is_alive(job.launcher):
            restarted = self._has_new_child(job.launcher, job)
            if not (restarted or was_stopped(job)) and now - job.gone_since < RESTART_SECONDS:
                return None
        self._linker.release(job.links)
        self._jobs.pop(job.stat.key, None)
        self._former.pop(job.stat.key, None)
        workers = self._reader.failures(
            job, {stat.pid: stat for stat in job.others.values() if processes.is_alive(stat)}
        )
        ended, crash = self._endings.of(job, status)
        self._crashes[ended.pid] = crash
        return replace(
            ended,
            child_exits=tuple(worker for worker in workers if worker.rank is None),
            restarted=restarted,
            asked_to_stop=ended.asked_to_stop or job.parent_was_stopped or was_stopped(job),
        )

    def _has_new_child(self, launcher: Stat, job: Watched) -> bool:
        children = processes.read_stats(self._reader.table.children(launcher.pid))
        newest = max(stat.start_ticks for stat in (job.stat, *job.ranks.values()))
        return any(child.start_ticks > newest and not job.has(child.pid) for child in children)

    def _read_all(self, jobs: Iterable[Watched]) -> None:
        for job in list(jobs):
            if job.gone_since is None and job.stat.key in self._jobs:
                with self._contained(job):
                    if time.monotonic() >= job.survey_due:
                        self._reader.survey(job)
                        self._take_in_its_ranks(job)
                    job.cadence.last = self._reader.read(job)
                    job.cadence.ticks = 0

    def _take_in_its_ranks(self, job: Watched) -> None:
        """Those that opened their logs before they met were jobs of their own."""
        for key, other in list(self._jobs.items()):
            if other is not job and job.links and job.rank_of(other.stat.pid) is not None:
                job.links |= self._jobs.pop(key).links
