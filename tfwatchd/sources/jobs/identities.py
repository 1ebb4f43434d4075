"""What a process is, by its command line and environment. Only these conclusions leave here, never the text."""

import os
import pwd
import re
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

from tfwatchd.core.frame import Owner, Purpose
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs import ray, schedulers
from tfwatchd.sources.jobs.schedulers import Place
from tfwatchd.sources.linux import kernel, owners, processes
from tfwatchd.sources.linux.guarded import Guarded
from tfwatchd.sources.linux.processes import Stat

MAX_NAME_LENGTH = 64
MAX_FOLDERS = 8
# Matched against the words of the script's or module's name and its subcommand. The first that fits counts.
_PURPOSES = (
    (Purpose.LEARNER, r"rllib|verl|openrlhf|rlhf|ppo|grpo|impala|learner|rollouts?"),
    (Purpose.TRAINER, r"(pre)?train(er|ing)?|fine ?tun(e|ing)|fit|sft"),
    (Purpose.EVALUATOR, r"eval|evaluator|evaluate|sidecar"),
    (Purpose.SERVER, r"serv(e|er|ice|ing)|vllm|sglang|uvicorn|gunicorn|celery|streamlit|gradio|webui|comfyui|app|api"),
)
# Matched first, against the script's whole path, its module or the process's title.
_TOOLS = (
    # These may be idle for ever, so only a tool's own module or script counts, and no word in a name.
    (Purpose.DEBUGGER, r"(^|/)(debugpy|pydev)(/|$)|(^|/)(pydevd|pydevconsole|i?pdb|pudb)3?(\.py)?$"),
    (
        Purpose.NOTEBOOK,
        r"(^|/)(ipykernel(_launcher)?|marimo(\.[\w.]+)?|colab_kernel_launcher|spyder_kernels\.console)"
        r"(/__main__)?(\.py)?$",
    ),
    # Ray's actors wait for each other, but the workers of Ray Train do not.
    (Purpose.OTHER, r"^ray::(IDLE|TrainController)"),
    (Purpose.TRAINER, r"^ray::.*TrainWorker"),
    (Purpose.LEARNER, r"^ray::"),
)
# These differ between two starts of one job: they are the shell's, the terminal's or a launcher's.
_INCIDENTAL = re.compile(
    r"(_|SHLVL|OLDPWD|STY|WINDOW\w*|DISPLAY|LINES|COLUMNS|GPG_TTY|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|TMPDIR"
    r"|MASTER_(ADDR|PORT)|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ROCR_VISIBLE_DEVICES|ZE_AFFINITY_MASK|KRB5CCNAME"
    r"|(SSH|XDG|DBUS|SUDO|VSCODE|SYSTEMD|TORCHELASTIC|OMPI|PMIX?|SRUN|SLURMD)_\w*|SLURM_(?!ARRAY_TASK_ID)\w*"
    r"|(TERM|TMUX|COLORTERM)(_\w*)?)="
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
    command_digest: str = ""  # the same for a job that is started again, and another for a sweep's next trial
    is_worker: bool = False  # another process gives it its work, so its command line says nothing of that
    spawned: bool = False  # by multiprocessing
    is_kernel: bool = False  # an ipykernel, which shows whether a cell runs
    restartable: bool = False
    limit_wall_time: float | None = None
    was_requeued: bool = False
    granted_gpus: tuple[str, ...] = ()
    hostname: str = ""  # where a container has one of its own, and it is written down
    folders: tuple[str, ...] = ()  # absolute paths that it was given
    name: str = ""
    tmux: tuple[str, str] | None = None  # its server's socket, and its pane


def _script(arguments: Sequence[str]) -> int:
    """The position of Python's script or module among its arguments, or 0."""
    at = 1
    while at < len(arguments) and arguments[at].startswith("-"):
        if re.match(r"-(?![mWX])[a-zA-Z]*?c|-$", arguments[at]):
            return 0  # code, which may hold secrets
        at += 2 if arguments[at] in ("-W", "-X") else 1
    return at if at < len(arguments) else 0


def purpose_of(arguments: Sequence[str]) -> Purpose:
    script = _script(arguments)
    named = arguments[script : script + 2]
    path = named[0]
    for purpose, pattern in _TOOLS:
        if re.search(pattern, path):
            return purpose
    names = [arguments[0], path, *filter(str.isalpha, named[1:])]
    words = " ".join(re.findall(r"[a-z]+", " ".join(map(os.path.basename, names)).lower()))
    return next((purpose for purpose, pattern in _PURPOSES if re.search(rf"\b({pattern})\b", words)), Purpose.SCRIPT)


def name_of(arguments: Sequence[str], program: str, folder: str) -> str:
    """Such as "train.py in llama-sft". No other argument is used, since any may be a secret."""
    script = _script(arguments) if os.path.basename(arguments[0]).startswith(("python", "pypy")) else 0
    return _in_folder(os.path.basename(arguments[script].rstrip("/")) if script else program, folder)


def kernel_name(environment: Mapping[str, str], folder: str) -> str:
    """Jupyter tells a kernel its notebook's path. VS Code adds an id to that, or tells none if it starts the kernel."""
    notebook = re.sub(r"-jvsc-[0-9a-f-]+", "", os.path.basename(environment.get("JPY_SESSION_NAME", "")))
    return _in_folder(notebook if notebook.endswith(".ipynb") else "notebook", folder)


def _in_folder(name: str, folder: str) -> str:
    place = os.path.basename(folder.removesuffix(" (deleted)"))
    return " in ".join(filter(None, [clean(name, MAX_NAME_LENGTH), clean(place, MAX_NAME_LENGTH)]))


def command_digest(arguments: Sequence[str], entries: Sequence[str], folder: str) -> str:
    """It would confirm a guess at a secret, so `daemon/digests.py` keys it before it is stored or recorded."""
    variables = sorted(filterfalse(_INCIDENTAL.match, entries))
    return f"{zlib.crc32(ascii([folder, arguments, variables]).encode()):08x}"


def _arguments(pid: int) -> list[str]:
    return kernel.read_or_empty(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")


def _folders(arguments: Sequence[str], environment: Mapping[str, str]) -> tuple[str, ...]:
    given = [argument.rpartition("=")[2] for argument in arguments[1:]]
    given += [value for name, value in environment.items() if re.search(r"(LOG|OUTPUT|TENSORBOARD)_?(DIR|PATH)", name)]
    paths = dict.fromkeys(path for path in given if path.startswith("/") and not path.endswith(".py"))
    return tuple(sorted(paths, key=lambda path: not re.search("log|run|out|exp", path))[:MAX_FOLDERS])


def _hostname(pid: int, environment: Mapping[str, str]) -> str:
    ours = os.uname().nodename
    if kernel.link(f"/proc/{pid}/ns/uts") in ("", kernel.link("/proc/self/ns/uts")):
        return ours
    # Container runtimes set this. A bare namespace keeps the host's variable, which says nothing.
    return "" if environment.get("HOSTNAME") == ours else environment.get("HOSTNAME", "")


def _slurm_job(stat: Stat) -> str:
    """From the title of the daemon that runs its step, which no user can give a process of root's."""
    for above in processes.ancestors(stat):
        if above.name == "slurmstepd" and owners.of_process(above.pid) == 0:
            title = re.match(r"slurmstepd: \[(\d+)\.", _arguments(above.pid)[0])
            return title[1] if title else ""
    return ""


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid) if uid >= 0 else ""


def _read(stat: Stat) -> Identity:
    pid = stat.pid
    uid = owners.of_process(pid)
    user = user_name(uid)
    arguments = _arguments(pid)
    spawned = "--multiprocessing-fork" in arguments
    entries = kernel.read_or_empty(f"/proc/{pid}/environ").split("\0")
    environment = dict(entry.partition("=")[::2] for entry in entries)
    purpose = _TENSORFLOW_TASKS.get(schedulers.tensorflow_task(environment)[0]) or purpose_of(arguments)
    hidden = not kernel.link(f"/proc/{pid}/exe")
    if not (hidden or processes.is_python(pid) or purpose is Purpose.TRAINER):
        purpose = Purpose.OTHER
    socket = environment.get("TMUX", "").partition(",")[0]
    pane = environment.get("TMUX_PANE", "")
    of_parent = _arguments(stat.parent)
    named = of_parent if spawned else arguments
    folder = kernel.link(f"/proc/{pid}/cwd")
    name = name_of(named, ray.FULL_NAMES.get(stat.name, stat.name), folder)
    is_kernel = name.startswith("ipykernel")
    owner = schedulers.owner(user, kernel.read_or_empty(f"/proc/{pid}/cgroup"), environment, _slurm_job(stat))
    # Ray's processes inherit the place that a launcher gave to their node.
    placing = dict(ray.variables(pid)) if stat.name.startswith(ray.TITLE) else environment
    return Identity(
        uid=uid,
        owner=owner,
        purpose=purpose,
        hidden=hidden,
        place=schedulers.place(placing, owner.pod_uid),
        command=hash(tuple(arguments)),
        command_digest=command_digest(named, entries, folder),
        is_worker=named == of_parent or bool(re.search(r"^ray::|\bpopen_loky", " ".join(arguments[:3]))),
        spawned=spawned,
        restartable=schedulers.will_be_restarted(environment),
        limit_wall_time=schedulers.limit_wall_time(environment),
        was_requeued=schedulers.was_requeued(environment),
        granted_gpus=schedulers.granted_gpus(environment),
        hostname=_hostname(pid, environment),
        folders=_folders(arguments, environment),
        is_kernel=is_kernel,
        name=kernel_name(environment, folder) if is_kernel else name,
        tmux=(socket, pane) if socket.startswith("/") and re.fullmatch(r"%\d+", pane) else None,
    )


class Identities(Guarded[Identity]):
    def __init__(self) -> None:
        super().__init__(_read)

    def of(self, stat: Stat, version: Hashable = None) -> Identity | None:
        """A worker of Ray's gets its place as it runs, and then its process group starts threads."""
        return super().of(stat, stat.threads if stat.name.startswith(ray.TITLE) else version)
