"""Whether each source and output works on this host, what is lost without it, and the fix."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import clean
from tfwatchd.daemon.settings import Settings
from tfwatchd.sources.linux import kernel, mounts, processes
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.linux.exits import Exits
from tfwatchd.sources.stacks import py_spy
from tfwatchd.views.text import count

SERVICE = "Run it as the system service: sudo systemd/install"
MIN_WATCHES = 65536
_TO_INSPECT_ALL = 1 << 2 | 1 << 19  # CAP_DAC_READ_SEARCH and CAP_SYS_PTRACE
_HOST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "warn", "fail"]
    detail: str
    lost: str = ""
    fix: str = ""


def of_sources(settings: Settings, snapshot: Snapshot) -> Iterator[Check]:
    problems = {source.name: source.problem for source in snapshot.frame.sources}
    for name in ("logs", "discovery", "checkpoints", "processes", "host"):
        if problem := problems.get(name):
            fix = "Check for a mount that hangs, or a folder that this user cannot read."
            yield Check(name, "fail", problem, "Some jobs may not be found.", fix)
    if not problems["logs"]:  # else reading a log directory might hang
        yield from _logs(settings, snapshot)
    yield from _processes()
    yield _exit_statuses()
    yield _stacks(settings)
    yield _cgroups()
    if snapshot.frame.known_host.pressure_seconds_total:
        yield Check("host", "ok", "memory, swap, CPU and pressure can be read")
    else:
        yield Check(
            "host",
            "note",
            "the kernel does not report pressure (PSI)",
            "Slow storage is harder to detect.",
            "Boot with psi=1.",
        )
    yield from _gpus(snapshot, problems["nvml"])


def _logs(settings: Settings, snapshot: Snapshot) -> Iterator[Check]:
    if settings.discover:
        yield Check(
            "logs",
            "ok",
            f"runs are found through the processes that write them; {count(len(snapshot.runs), 'run')} so far",
        )
    for path in settings.logdirs:
        mount = mounts.holding(os.path.realpath(path), mounts.read())
        shown = clean(path)
        if not os.path.isdir(path):
            yield Check("logs", "warn", f"{shown} is not a folder", "Nothing is watched there yet.", "Check the path.")
        elif mount and mount.is_shared:
            lost = "A run that another host writes is found later, and its hangs are not visible from this host."
            yield Check(
                "logs", "note", f"{shown} is on {clean(mount.kind)}", lost, "Run tfwatchd on each host that trains."
            )
        else:
            runs = sum(kernel.is_under(run.path, shown) for run in snapshot.runs)
            yield Check("logs", "ok", f"{shown} can be read, and has {count(runs, 'recent run')}")
    if unreadable := snapshot.frame.totals.dropped.get("unreadable_files"):
        yield Check(
            "logs",
            "warn",
            f"{count(unreadable, 'log')} cannot be read by this user",
            "Those runs are not watched.",
            SERVICE,
        )
    watches = known(kernel.number("/proc/sys/fs/inotify/max_user_watches"))
    if settings.logdirs and watches is not None and watches < MIN_WATCHES:
        lost = "Among many folders, new runs are found late."
        fix = "sudo sysctl fs.inotify.max_user_watches=524288"
        yield Check("inotify", "note", f"a user may watch only {watches:,} folders", lost, fix)


def _processes() -> Iterator[Check]:
    proc = mounts.holding("/proc", mounts.read())
    if kernel.own_capabilities() & _TO_INSPECT_ALL == _TO_INSPECT_ALL:
        yield Check("processes", "ok", "every user's processes can be inspected")
    elif proc and re.search(r"hidepid=(?!0|off)", proc.options):
        lost = "Other users' jobs are not watched, counted or named as a cause."
        yield Check(
            "processes",
            "note",
            "/proc is mounted with hidepid, so only this user's processes are visible",
            lost,
            SERVICE,
        )
    else:
        yield Check(
            "processes",
            "note",
            "only this user's processes can be inspected",
            "Other users' jobs are not watched.",
            SERVICE,
        )
    if kernel.link("/proc/self/ns/pid") not in ("", _HOST_PID_NAMESPACE):
        lost = "Jobs outside the container are not visible, and no job can be matched to its GPU."
        yield Check(
            "processes",
            "warn",
            "tfwatchd runs in a container's own pid namespace",
            lost,
            "Use docker --pid=host, or hostPID: true.",
        )
    with subprocess.Popen(["/bin/sh", "-c", "read line"], stdin=subprocess.PIPE) as child:
        time.sleep(0.2)
        has_channel = not _sleeps(child.pid) or kernel.read_or_empty(f"/proc/{child.pid}/wchan") not in ("", "0")
    if not has_channel:
        lost = "Only stacks can show why a job hangs, and every uninterruptible wait is blamed on storage."
        yield Check(
            "processes",
            "note",
            "the kernel does not report wait channels",
            lost,
            "Use Linux 5.16 or later, without gVisor.",
        )
    if not kernel.read_or_empty("/proc/self/schedstat"):
        lost = "The causes cpu_contention and cpu_affinity are not detected."
        yield Check("processes", "note", "the kernel has no schedstat", lost, "Use a kernel with CONFIG_SCHED_INFO.")


def _sleeps(pid: int) -> bool:
    return (stat := processes.read_stat(pid)) is not None and stat.state == "S"


def _exit_statuses() -> Check:
    """Tried on a child of our own, in the ways that are open for any process."""
    exits = Exits()
    with subprocess.Popen(["/bin/sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE) as child:
        exits.watch([child.pid])
    status = exits.status(child.pid, processes.read_stat(child.pid))
    exits.close()
    if isinstance(status, Missing):
        lost = "A crash looks like a finish, so TrainingDied is not sent."
        return Check(
            "exit statuses",
            "warn",
            "this user cannot read them on this kernel",
            lost,
            f"{SERVICE}; or use Linux 6.6 or later.",
        )
    return Check("exit statuses", "ok", "they can be read, so crashes are detected")


def _stacks(settings: Settings) -> Check:
    """Tried on a Python that we start, since py-spy is no more its ancestor than it is a job's."""
    lost = "Alerts do not name a line of code, and the wait for input is not measured."
    if settings.stacks is False:
        return Check("stacks", "note", "they are turned off", lost, "Remove stacks = false from the settings.")
    command = [sys.executable, "-S", "-c", "print(flush=True); import sys; sys.stdin.read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.readline()
        try:
            py_spy.dump(child.pid)
        except py_spy.Unreadable as error:
            fix = "Install tfwatchd with its dependencies, and util-linux."
            if "ptrace_scope" in str(error):
                fix = f"{SERVICE}; or let users read their own processes: sudo sysctl kernel.yama.ptrace_scope=0"
            elif "permission" in str(error):
                fix = f"{SERVICE}; in a container, pass --cap-add SYS_PTRACE."
            return Check("stacks", "warn", str(error), lost, fix)
    whose = "every user's" if settings.stacks else "this user's"
    return Check("stacks", "ok", f"they can be read, and alerts name the line of code for {whose} jobs")


def _cgroups() -> Check:
    if isinstance(found := Cgroups().read(os.getpid()), Missing):
        lost = "The cause cpu_quota is not detected, and a job's own memory limit is not visible."
        return Check(
            "cgroups", "warn", found.reason, lost, "Mount /sys/fs/cgroup; in a container, pass --cgroupns=host."
        )
    return Check("cgroups", "ok", "jobs' limits can be read")


def _gpus(snapshot: Snapshot, problem: str) -> Iterator[Check]:
    lost = "Hangs with a busy GPU, GPU faults, idle GPUs and jobs with no log are not detected."
    gpus = snapshot.frame.known_gpus
    if "no NVIDIA driver" in problem:
        fix = "If this host has a GPU, install its driver; in a container, pass --gpus all."
        yield Check(
            "nvml",
            "note",
            "no NVIDIA driver is installed",
            f"None, if this host has no GPU. Otherwise, {lost[0].lower()}{lost[1:]}",
            fix,
        )
    elif "mismatch" in problem.lower():
        yield Check(
            "nvml", "fail", problem, lost, "The driver was upgraded while it was loaded. Reboot, or reload its modules."
        )
    elif "permission" in problem.lower():
        yield Check("nvml", "fail", problem, lost, "Add this user to the group that owns /dev/nvidiactl.")
    elif problem:
        yield Check("nvml", "fail", problem, lost, "Try nvidia-smi, and read the NVRM lines in journalctl -k.")
    else:
        yield Check("nvml", "ok", f"{count(sum(gpu.answered for gpu in gpus), 'GPU')} can be read")
    for gpu in gpus:
        if gpu.fault:
            yield Check(
                "nvml", "fail", f"GPU {gpu.index}: {gpu.fault}", "Jobs cannot use that GPU.", "Reset it, or reboot."
            )
        elif gpu.answered and isinstance(gpu.utilization_ratio, Missing):
            lost = "If it has no GPM metrics, only logs and processes are used to check its jobs."
            yield Check("nvml", "note", f"GPU {gpu.index} does not report utilization, which is normal with MIG", lost)


def of_outputs(settings: Settings, daemon: Mapping[str, Any] | None) -> Iterator[Check]:
    """A running daemon's own report counts, since it may have other settings and another user."""
    if daemon is None:
        detail = f"no daemon answers on {settings.listen}"
        yield Check("daemon", "note", detail, "No alerts are sent.", "Start one with tfwatchd run.")
        yield _state(_why_unwritable(settings.state_dir))
        yield from _receivers([(receiver.name, "") for receiver in settings.receivers])
        return
    yield Check("daemon", "ok", f"version {daemon['version']} answers on {settings.listen}")
    yield _state(daemon["state_problem"])
    if daemon["reload_problem"]:
        lost = "The daemon will fail at its next start."
        yield Check("settings", "fail", daemon["reload_problem"], lost, "Fix the settings, and reload.")
    yield from _receivers([(receiver["name"], receiver["problem"]) for receiver in daemon["receivers"]])


def _why_unwritable(folder: str) -> str:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    is_writable = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    return "" if is_writable else f"{clean(folder)} cannot be written"


def _state(problem: str) -> Check:
    if problem:
        lost = "Incidents are not stored, and a restart loses unsent alerts."
        return Check("state", "warn", problem, lost, "Free some disk space, or pass --state-dir.")
    return Check("state", "ok", "incidents and unsent alerts can be stored")


def _receivers(problems: list[tuple[str, str]]) -> Iterator[Check]:
    if not problems:
        lost = "Alerts reach only Prometheus and the page."
        yield Check("receivers", "note", "none are set up", lost, "Pass --webhook URL.")
    working = []
    for name, problem in problems:
        if problem:
            fix = "Fix the receiver, and then run tfwatchd test-alert."
            yield Check("receivers", "fail", f"{name}: {problem}", "It gets no alerts.", fix)
        else:
            working.append(name)
    if working:
        yield Check("receivers", "ok", f"{', '.join(working)}; tfwatchd test-alert sends them a test")
