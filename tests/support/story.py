"""Tells a job's story in frames. It is healthy by default, so a line names only what differs."""

from collections import Counter, defaultdict
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

from tfwatchd.core import engine
from tfwatchd.core.frame import (
    CgroupReading,
    Checkpoint,
    ChildExit,
    Exit,
    Frame,
    GpuProcess,
    GpuReading,
    HostReading,
    JobReading,
    MainWait,
    Point,
    RunReading,
    Series,
    SourceHealth,
    Space,
    ThreadReading,
    Wait,
)
from tfwatchd.core.frame.missing import UNREAD, Missing
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.formats.tags import meaning_of
from tfwatchd.sources.jobs import trees
from tfwatchd.sources.jobs.watched import Cadence

RUN, PID, QUEUE = "/runs/resnet", 100, "batch/fraction_of_64_full"
MIB, GIB = 1 << 20, 1 << 30
TICK_SECONDS = 3
# The ticks of a sparse stretch grow in steps, since the engine takes one sudden gap for a pause of the whole host.
SPARSE_TICK_SECONDS = 30
FIRST_SPARSE_TICKS = [TICK_SECONDS] * 20 + [6] * 5 + [15] * 2
OPENINGS = {}  # by how a story began, its attributes after each whole minute


@dataclass(frozen=True)
class Scene:
    rate: float = 6
    log_every: int = 6
    flush_every: int = 1  # logged steps
    loss: float = 0.5
    loss_tag: str = "loss"
    queue: float | None = None
    tags: tuple = ()  # more (tag, value) pairs
    beats: tuple = ()  # a probe's, logged at every tick
    graph: tuple = ()
    slowest_op: tuple | None = None
    gpu: float | Missing | None = 0.95
    gpu_fields: tuple = ()
    main_cores: float = 0.3
    compute_cores: float = 0.5
    loader_cores: float = 0.2
    background_cores: float = 0.01
    main_wait: Wait = Wait.LOCK
    loader_wait: Wait = Wait.LOCK
    run_queue_cores: float = 0
    neighbour_cores: float = 0
    throttled: float = 0
    faults: float = 0
    swap_in: float = 0
    swapped: float | Missing = 0
    read: float = 0
    disk_read: float = 0
    written: float = 0
    written_back: float = 0
    frozen: bool = False
    linked: bool = True
    closed: bool = False
    down: tuple = ()  # sources
    power: float | None = None  # by default it follows the utilization
    refaults: float = 0
    loader_process: bool = False
    worker_cpus: int = 8
    neighbours: tuple = ()
    memory_limit: float | Missing = 8 * GIB
    leak: float = 0  # bytes a second
    neighbour_leak: float = 0
    disk_fill: float = 0
    shm_free: float = 32 * GIB
    save_every: int = 0  # steps
    save_bytes: int = GIB
    save_name: str = "model-{step}.pt"
    deleted: bool = False
    logs: bool = True
    awaited: MainWait = MainWait.OTHER
    job_fields: tuple = ()
    spare_gpus: int = 0  # that it holds and does not use
    ranks: int = 0
    odd: tuple = ()  # (rank, what differs for it)
    tick_seconds: float = TICK_SECONDS

    @cached_property
    def by_rank(self):
        odd = dict(self.odd)
        return [replace(self, **odd[rank]) if rank in odd else self for rank in range(self.ranks or 1)]


def once(alert, cause="unknown"):
    return [("firing", alert, cause), ("resolved", alert, cause)]


@dataclass
class Told:
    seconds: float  # since the story's mark
    incident: object

    def __getattr__(self, name):
        return getattr(self.incident.finding, name)


def _sparse_ticks(seconds):
    count, left = divmod(seconds - sum(FIRST_SPARSE_TICKS), SPARSE_TICK_SECONDS)
    assert count >= 0 and not left, "a sparse stretch lasts two minutes or more, in half minutes"
    return FIRST_SPARSE_TICKS + [SPARSE_TICK_SECONDS] * int(count)


def _copied(attributes):
    """The engine never changes a state or a snapshot, so only the story's own containers need a copy."""
    copies = {name: copy(value) if isinstance(value, list | dict) else value for name, value in attributes.items()}
    copies["_cadences"].update({key: copy(cadence) for key, cadence in copies["_cadences"].items()})
    return copies


class Story:
    # Not inherited. A subclass may set it too, if its ticks change nothing but its own attributes.
    shares_openings = True

    def __init__(self, thresholds=None, **scene):
        self.scene, self.thresholds = Scene(**scene), thresholds or Thresholds()
        self.state, self.snapshot, self.told = engine.State(), None, []
        self.path = RUN
        self.now = self.marked = 0.0
        self.wall_offset = 1.8e9
        self.step, self.generation, self.started = 0.0, 0, self.wall_offset
        self._counters, self._buffer, self._exits = Counter(), [], ()
        self._child_exits, self._saves = (), {}
        self._cadences = defaultdict(Cadence)

    @property
    def alerts(self):
        return [(told.incident.status, told.alert, told.cause) for told in self.told]

    def mark(self):
        self.marked = self.now
        return self

    def trains(self, minutes=0, seconds=0, sparse=False, **changes):
        """`sparse` is for waiting out long timers: after its first minute, the ticks grow to half a minute."""
        scene = replace(self.scene, **changes)
        seconds += 60 * minutes
        if sparse:
            ticks = _sparse_ticks(seconds)
            scenes = {tick: replace(scene, tick_seconds=tick) for tick in set(ticks)}
            for tick in ticks:
                self._tick(scenes[tick])
            return self
        if self.now == 0 and Story.shares_openings and vars(type(self)).get("shares_openings"):
            self._opens(scene, int(seconds // 60))
            seconds %= 60
        self._plays(scene, seconds)
        return self

    def _opens(self, scene, minutes):
        """Stories that begin alike share those frames' results, whichever of them comes first."""
        kept = OPENINGS.setdefault(repr((type(self), vars(self), scene)), [_copied(vars(self))])
        vars(self).update(_copied(kept[: minutes + 1][-1]))
        while len(kept) <= minutes:
            self._plays(scene, 60)
            kept.append(_copied(vars(self)))

    def _plays(self, scene, seconds):
        for _ in range(round(seconds / scene.tick_seconds)):
            self._tick(scene)

    def crawls(self, share, minutes=0, seconds=0, **changes):
        """Everything that goes with a step falls with the rate."""
        scene = self.scene
        fallen = {
            name: getattr(scene, name) * share for name in ("rate", "main_cores", "compute_cores", "loader_cores")
        }
        gpu = scene.gpu * share if isinstance(scene.gpu, float) else scene.gpu
        return self.trains(minutes, seconds, **{**fallen, "gpu": gpu, **changes})

    def rests(self, minutes=0, seconds=0, **changes):
        return self.crawls(0, minutes, seconds, **changes)

    def flushes(self):
        self._tick(replace(self.scene, rate=0, main_cores=0, compute_cores=0, loader_cores=0, gpu=0, flush_every=1))
        return self

    def exits(self, wait_status, **fields):
        self._exits = (Exit(f"{PID}-{self.generation}", wait_status, self._child_exits, **fields),)
        self._child_exits = ()
        self.scene = replace(self.scene, linked=False)
        return self.rests(seconds=TICK_SECONDS)

    def loses_a_worker(self, wait_status, age_seconds=600, rank=None):
        self._child_exits = (ChildExit(PID + 9, age_seconds, wait_status, rank),)
        return self

    def oom_kills(self):
        self._counters["oom"] += 1
        return self

    def restarts(self, step, path=None):
        self.path, self._saves = (path, {}) if path else (self.path, self._saves)
        self.step, self.generation, self.started = step, self.generation + 1, self.now + self.wall_offset
        self.scene, self._buffer = replace(self.scene, linked=True), []
        self._cadences.clear()
        return self

    def _tick(self, scene):
        self._tick_seconds = scene.tick_seconds
        before = self.step
        self.step += scene.rate * scene.tick_seconds
        for step in range(int(before) + 1, int(self.step) + 1):
            if step % scene.log_every == 0:
                tags = {scene.loss_tag: scene.loss, **dict(scene.tags)} | (
                    {} if scene.queue is None else {QUEUE: scene.queue}
                )
                self._buffer.append((self.wall_offset + self.now + (step - before) / scene.rate, step, tags))
            if scene.save_every and step % scene.save_every == 0:
                path = f"{self.path}/{scene.save_name.format(step=step)}"
                self._saves[path] = Checkpoint(self.wall_offset + self.now, path, scene.save_bytes)
        self.now += scene.tick_seconds
        job = self._sampled(self._job(scene))
        frame = Frame(
            wall_time=self.wall_offset + self.now,
            monotonic_seconds=self.now,
            hostname="gpu-07",
            runs=() if scene.deleted or not scene.logs else (self._run(scene),),
            jobs=Missing("late") if "processes" in scene.down else (job,) if scene.linked else (),
            exits=self._exits,
            host=self._host(scene),
            gpus=Missing("no driver") if scene.gpu is None or "nvml" in scene.down else self._gpus(scene),
            sources=tuple(
                SourceHealth(name, "it hangs" if name in scene.down or (name, scene.gpu) == ("nvml", None) else "")
                for name in ("logs", "processes", "nvml", "discovery", "checkpoints")
            ),
        )
        self._exits = ()
        self.state, self.snapshot, transitions = self._step(frame)
        self.told += [Told(self.now - self.marked, incident) for incident in transitions]

    def _step(self, frame):
        return engine.step(self.state, frame, self.thresholds)

    def _sampled(self, job):
        """The daemon's own cadence decides whether it is read anew."""
        cadence, seconds = self._cadences[job.key], self.snapshot.max_sample_age.get(job.key, 0) if self.snapshot else 0
        own = sum(thread.cpu_seconds_total for thread in job.threads if thread.pid == job.pid)
        if cadence.is_due(self.now, own, (job.files, job.other_files), seconds):
            cadence.last, cadence.ticks = replace(job, ticks=cadence.ticks), 0
            self._child_exits = ()
        return cadence.last

    def _total(self, name, per_second):
        self._counters[name] += per_second * self._tick_seconds
        return self._counters[name]

    def _run(self, scene):
        files = tuple(f"{self.path}/events.{each}" for each in range(self.generation + 1)[-4:])
        if "logs" in scene.down:
            return RunReading(self.path, files, Missing("late"))
        points = {}
        if len(self._buffer) >= scene.flush_every:
            for wall_time, step, tags in self._buffer:
                for tag, value in tags.items():
                    points.setdefault(tag, []).append(Point(wall_time, step, value))
            self._buffer = []
        points |= {tag: [Point(self.wall_offset + self.now, int(self.step), value)] for tag, value in scene.beats}
        series = (Series(tag, files[-1], meaning_of(tag), tuple(each), len(each) - 1) for tag, each in points.items())
        disk = Space(1, 200 * GIB, max(0, 100 * GIB - self._total("disk", scene.disk_fill)))
        logged = {"checkpoints": tuple(sorted(self._saves.values())[-32:]), "slowest_op": scene.slowest_op}
        return RunReading(self.path, files, tuple(series), disk=disk, queues=scene.graph, **logged)

    def _job(self, scene):
        parts = [self._tree(each, rank) for rank, each in enumerate(scene.by_rank)]
        return trees.add_up(parts[0], parts) if scene.ranks else parts[0]

    def _tree(self, scene, rank):
        pid = PID + 10 * rank

        def total(name, per_second):
            return self._total((name, rank), per_second)

        queued = total("queued", scene.run_queue_cores)
        threads = (
            ThreadReading(pid, pid, scene.main_wait, total("main", scene.main_cores), queued),
            ThreadReading(pid + 1, pid, Wait.LOCK, total("compute", scene.compute_cores), 0),
            ThreadReading(
                pid + 2, pid + 2 * scene.loader_process, scene.loader_wait, total("loader", scene.loader_cores), 0
            ),
            ThreadReading(pid + 3, pid, Wait.TIMER, total("background", scene.background_cores), 0),
        )
        own = GIB + total("leak", scene.leak)
        cgroup = CgroupReading(
            "/jobs/7",
            memory_limit_bytes=scene.memory_limit,
            swap_in_bytes_total=total("swap_in", scene.swap_in),
            cpu_quota_cores=2,
            cpu_periods_total=total("periods", 10),
            cpu_throttled_periods_total=total("throttled", 10 * scene.throttled),
            frozen=scene.frozen,
            held_bytes=own + total("neighbour_leak", scene.neighbour_leak),
            file_refault_bytes_total=total("refaults", scene.refaults),
        )
        return JobReading(
            key=f"{pid}-{self.generation}",
            pid=pid,
            program="python",
            started_wall_time=self.started,
            monotonic_seconds=self.now,
            open_runs=(self.path,) if scene.logs and not scene.closed else (),
            closed_runs=(self.path,) if scene.closed else (),
            pids=(pid, pid + 2) if scene.loader_process else (pid,),
            threads=threads,
            cpu_seconds_total=sum(thread.cpu_seconds_total for thread in threads),
            major_faults_total=total("faults", scene.faults),
            swap_bytes=scene.swapped,
            read_bytes_total=total("read", scene.read),
            written_bytes_total=total("written", scene.written),
            disk_read_bytes_total=total("disk_read", scene.disk_read),
            opens_gpu=scene.gpu is not None,
            cgroup=cgroup,
            anonymous_bytes=own,
            loader_pids=(pid + 2,) if scene.loader_process else (),
            worker_cpus=scene.worker_cpus,
            shared_memory=Space(2, 32 * GIB if scene.shm_free > GIB else 64 * MIB, scene.shm_free),
            child_exits=self._child_exits,
            neighbours=scene.neighbours,
            files=(f"{self.path}/events.{self.generation}",) if scene.logs else (),
            rank=rank if scene.ranks else None,
            awaited=scene.awaited,
            **dict(scene.job_fields),
        )

    def _host(self, scene):
        own = scene.main_cores + scene.compute_cores + scene.loader_cores + scene.background_cores
        return HostReading(
            self.now,
            cpu_count=8,
            cpu_seconds_total={"user": self._total("host", own + scene.neighbour_cores + 0.01)},
            memory_total_bytes=64 * GIB,
            memory_available_bytes=30 * GIB,
            oom_kills_total=self._counters["oom"],
            written_back_bytes_total=self._total("written_back", scene.written_back),
        )

    def _gpus(self, scene):
        found = [self._gpu(each, rank, PID + 10 * rank) for rank, each in enumerate(scene.by_rank)]
        spare = range(len(found), len(found) + scene.spare_gpus)
        return (*found, *(self._gpu(replace(scene, gpu=0.0), index, PID) for index in spare))

    def _gpu(self, scene, index, pid):
        processes = (GpuProcess(pid, GIB, UNREAD),)
        power = scene.power or (scene.gpu if isinstance(scene.gpu, Missing) else 60 + 330 * scene.gpu)
        names = {"index": index, "uuid": f"GPU-{'abcdefgh'[index]}", "name": "A100"}
        usual = {"utilization_ratio": scene.gpu, "processes": processes, "power_watts": power, "sm_clock_hertz": 1.4e9}
        return GpuReading(**names | usual | dict(scene.gpu_fields))
