"""Reads one job: its processes each time, and now and then what changes seldom."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice

from tfwatchd.core.frame import ChildExit, JobReading, Purpose
from tfwatchd.core.frame.missing import known
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs import interrupts, outputs, ranks, schedulers, trees, wrappers
from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.jobs.neighbours import Neighbours
from tfwatchd.sources.jobs.outputs import Outputs
from tfwatchd.sources.jobs.watched import Watched
from tfwatchd.sources.linux import kernel, processes, waits
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.linux.exits import Exits
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.sockets import Sockets
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs import writers

MAX_SURVEY_DELAY_SECONDS = 60


def _find_wrapper(job: Watched) -> None:
    job.wrapper = wrappers.above(job.stat) or job.wrapper
    job.wrapper_key = job.wrapper_key or wrappers.key_of(job.wrapper)
    receivers = islice(wrappers.notes(job.wrapper, wrappers.RECEIVER), 32)
    job.exec_receivers = tuple(clean(mark, 16) for _, mark in receivers)


class Reader:
    def __init__(self, identities: Identities, heard: Exits, dropped: Counter[str], access: Access) -> None:
        self._identities = identities
        self._heard = heard
        self._dropped = dropped
        self._access = access
        self._cgroups = Cgroups()
        self._neighbours = Neighbours()
        self._own_container = schedulers.owner("", kernel.read_or_empty("/proc/self/cgroup"), {}).container
        self.begin_a_tick(ProcessTable(), ())

    def begin_a_tick(self, table: ProcessTable, steady_jobs: Collection[str]) -> None:
        self.table = table
        self.ranks = ranks.Ranks(table, self._identities, self._dropped)
        self._steady_jobs = steady_jobs
        self._cgroups.expire()
        self._sockets = Sockets()

    def survey(self, job: Watched) -> None:
        """What changes seldom, and mostly while a job starts."""
        job.survey_due = time.monotonic() + job.survey_delay_seconds
        job.survey_delay_seconds = min(2 * job.survey_delay_seconds, MAX_SURVEY_DELAY_SECONDS)
        job.opens_gpu = job.opens_gpu or writers.opens_gpu(job.stat.pid)
        job.identity = self._identities.of(job.stat) or job.identity
        job.readers = interrupts.readers(job.stat, self.table) or job.readers
        _find_wrapper(job)
        self._find_ranks(job)
        for stat in (job.stat, *job.ranks.values()):
            before = job.outputs.get(stat.pid, Outputs())
            job.outputs[stat.pid] = outputs.of(stat, job.identity, self._identities, before)
        if job.identity.restartable and job.launcher is None:
            job.launcher = ranks.launcher(job.stat)

    def _find_ranks(self, job: Watched) -> None:
        place = job.identity.place
        if place and job.ranks and job.group_ratio == 1:
            return
        job.ranks = max(job.ranks, self.ranks.around(job.stat), key=len)
        # Ranks that were spawned share the place of the process that spawned them.
        places = {identity.place for identity in filter(None, map(self._identities.of, job.ranks.values()))}
        job.group_ratio = min(1, len(places) / place.size) if place and places else 1

    def read(self, job: Watched) -> JobReading:
        other_ranks = (rank for rank in job.ranks.values() if rank.pid != job.stat.pid)
        tops = {stat.pid: stat for stat in (job.stat, *filter(None, map(processes.reread, other_ranks)))}
        present: dict[int, Stat] = {}
        parts = []
        for top in tops.values():
            tree = self.table.tree(top, tops, self._dropped)
            present |= {stat.pid: stat for stat in tree}
            if not top.ended:
                part = trees.read(tree, job.threads[top.pid], self._cgroups, self._dropped, self._access)
                parts.append(replace(part, rank=job.rank_of(top.pid)))
        del present[job.stat.pid]
        reading = trees.add_up(parts[0], sorted(parts, key=lambda part: part.rank or 0)) if parts[1:] else parts[0]
        return self._with_what_is_known(reading, job, self.failures(job, present))

    def without_processes(self, job: Watched) -> JobReading:
        """Of one that had ended by the time that it was found."""
        _find_wrapper(job)
        reading = JobReading(
            key=job.stat.key,
            pid=job.stat.pid,
            program=clean(job.stat.name),
            started_wall_time=job.stat.started_wall_time,
            monotonic_seconds=time.monotonic(),
            open_runs=(),
            closed_runs=(),
            pids=(job.stat.pid,),
            threads=(),
            cpu_seconds_total=job.stat.own_cpu_seconds,
            major_faults_total=0,
        )
        return self._with_what_is_known(reading, job, ())

    def failures(self, job: Watched, present: Mapping[int, Stat]) -> tuple[ChildExit, ...]:
        """Of its processes that have ended since the last look. `present` are all but its lead."""
        before = job.others
        job.others = {pid: stat for pid, stat in present.items() if not stat.ended}
        failed = tuple(
            ChildExit(pid, time.time() - stat.started_wall_time, status, job.rank_of(pid))
            for pid, stat in before.items()
            if pid not in job.others and (status := known(self._heard.status(pid, present.get(pid))))
        )
        job.failed_ranks += [child for child in failed if child.rank is not None]
        return failed

    def _with_what_is_known(self, reading: JobReading, job: Watched, failures: tuple[ChildExit, ...]) -> JobReading:
        identity = job.identity
        owner = identity.owner
        if identity.place and job.group_ratio < 1:
            owner = replace(owner, group=identity.place.group)
        open_runs = {link.file.run for link in job.links.values() if link.closed_size is None} - {""}
        closed_runs = {link.file.run for link in job.links.values()} - open_runs - {""}
        event_files, other_files = job.open_files
        is_trainer = identity.purpose is Purpose.SCRIPT and (job.ranks or reading.loader_pids)
        # Listing its sockets costs as much as all the rest, and only tells why a job is idle.
        before = None if job.stat.key in self._steady_jobs else job.cadence.last
        neighbours = self._neighbours.on_its_cpus(reading, job.cadence.last)
        peers = job.peers.busy(reading, before, self._neighbours)
        return replace(
            reading,
            child_exits=failures,
            neighbours=neighbours,
            peers=peers,
            connected=bool(job.peers.far_ends),
            traffic=job.meter.read(reading, before, self._sockets),
            open_runs=tuple(sorted(open_runs)),
            closed_runs=tuple(sorted(closed_runs)),
            files=event_files,
            other_files=other_files,
            name=identity.name,
            ticks=max(1, job.cadence.ticks),
            opens_gpu=job.opens_gpu,
            owner=owner,
            purpose=Purpose.TRAINER if is_trainer else identity.purpose,
            group_ratio=job.group_ratio,
            hidden=identity.hidden,
            command_digest="" if identity.is_worker and not job.ranks else identity.command_digest,
            outputs=job.output_files,
            on_terminal=not job.wrapper and any(printed.on_terminal for printed in job.outputs.values()),
            survives_sigterm=job.stat.survives_sigterm,
            runs_a_cell=identity.is_kernel and waits.is_outside_its_event_loop(job.stat),
            exec_receivers=job.exec_receivers,
            wrapper_key=job.wrapper_key,
            granted_gpus=identity.granted_gpus,
            limit_wall_time=identity.limit_wall_time,
            was_requeued=identity.was_requeued,
            launcher_key=job.launcher.key if job.launcher else "",
            scheduled=bool(owner.slurm_job) or owner.container not in ("", self._own_container),
            asked_to_stop=job.parent_was_stopped,
        )
