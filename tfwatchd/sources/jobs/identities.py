"""What a process is, by its command line and environment. Only these conclusions leave here, never the text."""

import os
import pwd
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfwatchd.core.frame import Owner, Purpose
from tfwatchd.sources.jobs import schedulers
from tfwatchd.sources.jobs.schedulers import Place
from tfwatchd.sources.linux import kernel, processes
from tfwatchd.sources.linux.processes import Stat

WAIT_SECONDS = 0.2
MAX_STUCK = 8
MIN_KEPT = 32
MAX_FOLDERS = 8
# Matched against the words of the script's or module's name and its subcommand. The first that fits counts.
_PURPOSES = (
    (Purpose.NOTEBOOK, r"ipykernel|marimo|colab kernel|spyder kernels"),
    (Purpose.DEBUGGER, r"debugpy|pydevd|pydevconsole|i?pdb|pudb"),
    (Purpose.LEARNER, r"ray|rllib|verl|openrlhf|rlhf|ppo|grpo|impala|learner|rollouts?"),
    (Purpose.TRAINER, r"(pre)?train(er|ing)?|fine ?tun(e|ing)|fit|sft"),
    (Purpose.EVALUATOR, r"eval|evaluator|evaluate|sidecar"),
    (Purpose.SERVER, r"serv(e|er|ice|ing)|vllm|sglang|uvicorn|gunicorn|celery|streamlit|gradio|webui|comfyui|app|api"),
)
_TENSORFLOW_TASKS = {"ps": Purpose.SERVER, "evaluator": Purpose.EVALUATOR}


@dataclass(frozen=True)
class Identity:
    uid: int = -1
    owner: Owner = field(default_factory=Owner)
    purpose: Purpose = Purpose.SCRIPT
    hidden: bool = False
    place: Place | None = None
    command: int = 0  # a hash, to tell a fork by
    spawned: bool = False  # by multiprocessing
    restartable: bool = False
    granted_gpus: tuple[str, ...] = ()
    hostname: str = ""  # where a container has one of its own, and it is written down
    folders: tuple[str, ...] = ()  # absolute paths that it was given


def purpose_of(arguments: Sequence[str]) -> Purpose:
    script = next((index for index, each in enumerate(arguments[1:8], 1) if re.fullmatch(r"[^-\s=][^\s=]*", each)), 0)
    named = arguments[script : script + 2]
    # A debugger runs as a folder's script; of any other path only the last part tells.
    if any(re.search(r"/(debugpy|pydev)/", each) for each in named[:1]):
        return Purpose.DEBUGGER
    names = [*arguments[:1], *named[:1], *(each for each in named[1:] if each.isalpha())]
    words = " ".join(re.findall(r"[a-z]+", " ".join(map(os.path.basename, names)).lower()))
    return next((purpose for purpose, pattern in _PURPOSES if re.search(rf"\b({pattern})\b", words)), Purpose.SCRIPT)


def _folders(arguments: Sequence[str], environment: Mapping[str, str]) -> tuple[str, ...]:
    given = [each.rpartition("=")[2] for each in arguments[1:]]
    given += [value for name, value in environment.items() if re.search(r"(LOG|OUTPUT|TENSORBOARD)_?(DIR|PATH)", name)]
    paths = dict.fromkeys(each for each in given if each.startswith("/") and not each.endswith(".py"))
    return tuple(sorted(paths, key=lambda path: not re.search("log|run|out|exp", path))[:MAX_FOLDERS])


def _hostname(pid: int, environment: Mapping[str, str]) -> str:
    ours = os.uname().nodename
    if kernel.link(f"/proc/{pid}/ns/uts") in ("", kernel.link("/proc/self/ns/uts")):
        return ours
    # Container runtimes set this. A bare namespace keeps the host's variable, which says nothing.
    return "" if environment.get("HOSTNAME") == ours else environment.get("HOSTNAME", "")


def _read(pid: int) -> Identity:
    uid = kernel.table(f"/proc/{pid}/status", "Uid:").get("Uid:", -1)
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid) if uid >= 0 else ""
    arguments = kernel.read_or_empty(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")
    entries = kernel.read_or_empty(f"/proc/{pid}/environ").split("\0")
    environment = {name: value for name, _, value in (each.partition("=") for each in entries)}
    purpose = _TENSORFLOW_TASKS.get(schedulers.tensorflow_task(environment)[0]) or purpose_of(arguments)
    hidden = not kernel.link(f"/proc/{pid}/exe")
    if not (hidden or processes.is_python(pid) or purpose is Purpose.TRAINER):
        purpose = Purpose.OTHER
    return Identity(
        uid=uid,
        owner=schedulers.owner(user, kernel.read_or_empty(f"/proc/{pid}/cgroup"), environment),
        purpose=purpose,
        hidden=hidden,
        place=schedulers.place(environment),
        command=hash(tuple(arguments)),
        spawned="--multiprocessing-fork" in arguments,
        restartable=schedulers.will_be_restarted(environment),
        granted_gpus=schedulers.granted_gpus(environment),
        hostname=_hostname(pid, environment),
        folders=_folders(arguments, environment),
    )


class Identities:
    """Each process is read once, on a thread of its own: its memory lock or the user database can hang."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], tuple[Stat, Identity]] = {}
        self._room = MIN_KEPT
        self._reading: dict[tuple[str, str], threading.Thread] = {}

    def of(self, stat: Stat) -> Identity | None:
        key = (stat.key, stat.name)  # the name changes with an exec
        if key not in self._known and key not in self._reading and len(self._reading) < MAX_STUCK:
            if len(self._known) >= self._room:
                self._known = {name: kept for name, kept in list(self._known.items()) if processes.is_alive(kept[0])}
                self._room = MIN_KEPT + 2 * len(self._known)
            thread = self._reading[key] = threading.Thread(target=self._learn, args=(key, stat), daemon=True)
            thread.start()
            thread.join(WAIT_SECONDS)
        return self._known[key][1] if key in self._known else None

    def _learn(self, key: tuple[str, str], stat: Stat) -> None:
        try:
            self._known[key] = stat, _read(stat.pid)
        finally:
            del self._reading[key]
