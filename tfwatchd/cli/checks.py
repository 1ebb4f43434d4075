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
from tfwatchd.views.terminal import count

SERVICE = "Run it as the system service: sudo systemd/install"
MIN_WATCHES = 65536
_CAP_DAC_READ_SEARCH, _CAP_SYS_PTRACE = 2, 19
_HOST_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "warn", "fail"]
    detail: str
    lost: str = ""
    fix: str = ""


def of_sources(settings: Settings, snapshot: Snapshot) -> Iterator[Check]:
    problems = {each.name: each.problem for each in snapshot.frame.sources}
    for name in ("logs", "discovery", "checkpoints", "processes", "host"):
        if problem := problems.get(name):
            fix = "Look for a mount that hangs, or a folder that this user may not read."
            yield Check(name, "fail", problem, "Jobs may go unseen.", fix)
    if not problems["logs"]:  # else a look at a log directory might hang
        yield from _logs(settings, snapshot)
    yield from _processes()
    yield _exit_statuses()
    yield _stacks(settings)
    yield _cgroups()
    if (host := known(snapshot.frame.host)) and host.pressure_seconds_total:
        yield Check("host", "ok", "memory, swap, CPU and pressure can be read")
    elif host:
        yield Check(
            "host", "note", "the kernel gives no pressure", "Slow storage is told less surely.", "Boot with psi=1."
        )
    yield from _gpus(snapshot, problems["nvml"])


def _logs(settings: Settings, snapshot: Snapshot) -> Iterator[Check]:
    if settings.discover:
        yield Check("logs", "ok", f"runs are found by their writers; {count(len(snapshot.runs), 'run')} so far")
    for path in settings.logdirs:
        mount, shown = mounts.holding(os.path.realpath(path), mounts.read()), clean(path)
        if not os.path.isdir(path):
            yield Check("logs", "warn", f"{shown} is no directory", "Nothing is watched there yet.", "Check the path.")
        elif mount and mount.is_shared:
            lost = "A run that another host writes is found later, and its hangs are not seen from here."
            yield Check(
                "logs", "note", f"{shown} is on {clean(mount.kind)}", lost, "Run tfwatchd on each host that trains."
            )
        else:
            runs = sum(kernel.is_under(run.path, shown) for run in snapshot.runs)
            yield Check("logs", "ok", f"{shown} can be read, and has {count(runs, 'recent run')}")
    if unreadable := snapshot.frame.totals.dropped.get("unreadable_files"):
        yield Check("logs", "warn", f"{count(unreadable, 'log')} may not be read", "Their runs.", SERVICE)
    watches = known(kernel.number("/proc/sys/fs/inotify/max_user_watches"))
    if settings.logdirs and watches is not None and watches < MIN_WATCHES:
        lost, fix = "In a large tree, new runs are found late.", "sudo sysctl fs.inotify.max_user_watches=524288"
        yield Check("inotify", "note", f"a user may watch only {watches:,} folders", lost, fix)


def _processes() -> Iterator[Check]:
    match = re.search(r"CapEff:\s*(\w+)", kernel.read_or_empty("/proc/self/status"))
    sees_all = bool(match) and all(
        int(match[1], 16) >> bit & 1 for bit in (_CAP_DAC_READ_SEARCH, _CAP_SYS_PTRACE) if match
    )
    proc = mounts.holding("/proc", mounts.read())
    if sees_all:
        yield Check("processes", "ok", "every user's processes can be inspected")
    elif proc and re.search(r"hidepid=(?!0|off)", proc.options):
        lost = "Other users' jobs are not even counted, or named as neighbours."
        yield Check("processes", "note", "/proc is mounted with hidepid, so only this user's show", lost, SERVICE)
    else:
        yield Check("processes", "note", "only this user's processes can be inspected", "Other users' jobs.", SERVICE)
    if kernel.link("/proc/self/ns/pid") not in ("", _HOST_PID_NAMESPACE):
        lost = "Jobs outside it are not seen, and NVML's pids match none inside it, so no job is joined to its GPU."
        yield Check(
            "processes", "warn", "this is a container's pid namespace", lost, "docker --pid=host, or hostPID: true"
        )
    with subprocess.Popen(["/bin/sh", "-c", "read line"], stdin=subprocess.PIPE) as child:
        time.sleep(0.2)
        has_channel = not _sleeps(child.pid) or kernel.read_or_empty(f"/proc/{child.pid}/wchan") not in ("", "0")
    if not has_channel:
        lost = "A hang's cause needs stacks, and any uninterruptible wait counts as one for storage."
        yield Check(
            "processes", "note", "the kernel gives no wait channels", lost, "Use Linux 5.16 or later, without gVisor."
        )
    if not kernel.read_or_empty("/proc/self/schedstat"):
        lost = "cpu_contention and cpu_affinity are not told."
        yield Check("processes", "note", "the kernel gives no schedstat", lost, "Use a kernel with CONFIG_SCHED_INFO.")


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
            "exit statuses", "warn", "this kernel gives this user none", lost, f"{SERVICE}; or use Linux 6.6 or later."
        )
    return Check("exit statuses", "ok", "a crash can be told from a finish")


def _stacks(settings: Settings) -> Check:
    """Tried on a Python that we start, since py-spy is no more its ancestor than it is a job's."""
    lost = "Alerts name no line, and the wait for input is not measured."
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
    return Check("stacks", "ok", f"they can be read, and alerts name the lines of {whose} jobs")


def _cgroups() -> Check:
    if isinstance(found := Cgroups().read(os.getpid()), Missing):
        lost = "cpu_quota is not told, and a job's own memory limit is not seen."
        return Check("cgroups", "warn", found.reason, lost, "Mount /sys/fs/cgroup; in a container, --cgroupns=host.")
    return Check("cgroups", "ok", "jobs' limits can be read")


def _gpus(snapshot: Snapshot, problem: str) -> Iterator[Check]:
    lost, gpus = "Spinning hangs, GPU faults, idle GPUs and jobs with no log.", known(snapshot.frame.gpus) or ()
    if "no NVIDIA driver" in problem:
        fix = "If this host has one, install its driver; in a container, pass --gpus all."
        yield Check(
            "nvml",
            "note",
            "no NVIDIA driver is installed",
            f"Nothing, without a GPU. With one: {lost[0].lower()}{lost[1:]}",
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
            yield Check("nvml", "fail", f"GPU {gpu.index}: {gpu.fault}", "That GPU.", "Reset it, or reboot.")
        elif gpu.answered and isinstance(gpu.utilization_ratio, Missing):
            lost = "Unless it has GPM, its jobs are judged by their logs and processes alone."
            yield Check("nvml", "note", f"GPU {gpu.index} gives no utilization, as under MIG", lost)


def of_outputs(settings: Settings, daemon: Mapping[str, Any] | None) -> Iterator[Check]:
    """A running daemon's own word counts, since it may have other settings and another user."""
    if daemon is None:
        yield Check("daemon", "note", f"none answers on {settings.listen}", "Nothing is sent.", "tfwatchd run")
    else:
        yield Check("daemon", "ok", f"version {daemon['version']} answers on {settings.listen}")
    folder = settings.state_dir
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    writable = os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)
    if problem := daemon["state_problem"] if daemon else "" if writable else f"{clean(folder)} cannot be written":
        yield Check(
            "state", "warn", problem, "Incidents, and alerts across a restart.", "Free room, or pass --state-dir."
        )
    else:
        yield Check("state", "ok", "incidents and unsent alerts can be kept")
    if daemon and daemon["reload_problem"]:
        yield Check("settings", "fail", daemon["reload_problem"], "The daemon's next start.", "Mend them, and reload.")
    receivers = daemon["receivers"] if daemon else [{"name": each.name, "problem": ""} for each in settings.receivers]
    for each in receivers:
        if each["problem"]:
            yield Check(
                "receivers",
                "fail",
                f"{each['name']}: {each['problem']}",
                "Its alerts.",
                "Mend it, then tfwatchd test-alert",
            )
    if not receivers:
        yield Check(
            "receivers", "note", "there are none", "Alerts reach only Prometheus and the page.", "Pass --webhook URL."
        )
    elif names := [each["name"] for each in receivers if not each["problem"]]:
        yield Check("receivers", "ok", f"{', '.join(names)}; tfwatchd test-alert tries them")
