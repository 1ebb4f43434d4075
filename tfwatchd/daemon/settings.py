"""Settings: one TOML file, then TFWATCHD_* variables, then flags."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, NamedTuple

from tfwatchd.core.errors import BadSettings
from tfwatchd.core.text import clean
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.daemon import receivers, values
from tfwatchd.daemon.values import Address
from tfwatchd.notify.receiver import Match, Receiver
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.scope import Scope
from tfwatchd.sources.stacks import py_spy

PREFIX = "TFWATCHD_"
CONFIG_VARIABLE = "TFWATCHD_CONFIG"
MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Settings(Scope):
    listen: Address = Address("127.0.0.1", 9606)  # noqa: RUF009
    external_url: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    bearer_token: str = field(default="", repr=False)
    basic_auth: str = field(default="", repr=False)
    receivers: tuple[Receiver, ...] = ()  # with those of `webhook`
    silences: tuple[Match, ...] = ()
    group_seconds: float = 10
    heartbeat: str = field(default="", repr=False)
    heartbeat_seconds: float = 60
    state_dir: str = ""
    recordings_bytes: float = 256 << 20
    error_lines: bool = False
    gpu_hour_price: float = 0
    restart_seconds: float = 0  # by default twice stall_seconds
    interval: float = 3
    scalars: tuple[str, ...] = ()
    log_level: str = "info"
    thresholds: Thresholds = field(default_factory=Thresholds)

    def watches(self, run: str) -> bool:
        return self.discover or any(kernel.is_under(run, clean(each)) for each in self.logdirs)


CHECKS: dict[str, Callable[[object], object]] = {
    "logdirs": values.several(values.path),
    "discover": values.switch,
    "gpu_jobs": values.switch,
    "listen": values.address,
    "webhook": lambda urls: [receivers.of_table({"url": url}) for url in values.several(values.receiver_url)(urls)],
    "external_url": values.url,
    "tls_cert": values.path,
    "tls_key": values.path,
    "bearer_token": values.token,
    "basic_auth": values.user_and_password,
    "silences": receivers.silences,
    "group_seconds": values.seconds_or_zero,
    "heartbeat": values.url,
    "heartbeat_seconds": values.seconds,
    "recordings_bytes": values.size,
    "stacks": values.switch,
    "error_lines": values.switch,
    "gpu_hour_price": values.price,
    "restart_seconds": values.seconds,
    "state_dir": values.path,
    "interval": values.interval,
    "retire_seconds": values.seconds,
    "scalars": values.several(values.text),
    "progress_pattern": values.progress_pattern,
    "log_level": values.log_level,
    **{
        f"thresholds.{each.name}": values.ratio if each.name.endswith("_ratio") else values.seconds
        for each in fields(Thresholds)
        if each.name.endswith(("_ratio", "_seconds"))
    },
}
KEYS = (*CHECKS, "receivers")
VARIABLES = {PREFIX + key.upper().replace(".", "_"): key for key in CHECKS if key != "silences"}
CREDENTIALS = ("bearer_token", "basic_auth")
SECRETS = ("webhook", "heartbeat", "receivers", *CREDENTIALS)
_PATTERN_TABLES = {"runs": "/data/rl/*", "jobs": "train.py in *"}  # with an example of each
_SEPARATORS = {"logdirs": os.pathsep, "webhook": None, "scalars": ","}
# Kubernetes sets these for a Service that is named tfwatchd.
_SERVICE_LINKS = re.compile(rf"{PREFIX}(\w+_)?(PORT|SERVICE_HOST|SERVICE_PORT)(_\w+)?")


class _Given(NamedTuple):
    key: str
    value: object
    where: str
    folder: str = ""  # that relative paths start from
    only: tuple[str, str] | None = None  # "runs" or "jobs", and the pattern of those that it is for


def load(
    config: str | None, environment: Mapping[str, str], flags: Mapping[str, object], secrets: Collection[str] = SECRETS
) -> Settings:
    """`secrets` are the keys of that kind that the command needs. Its user may not be able to read the others."""
    config = config or environment.get(CONFIG_VARIABLE)
    given = [*(_from_file(os.path.expanduser(config)) if config else ()), *_from_environment(environment)]
    given += [
        _Given(key, value, "LOGDIR" if key == "logdirs" else f"--{key.replace('_', '-')}")
        for key, value in flags.items()
        if key in CHECKS and value not in (None, [])
    ]
    found: dict[str, Any] = {}
    chosen: dict[tuple[str, str], dict[str, Any]] = {}
    for key, value, where, folder, only in given:
        try:
            if only:
                chosen.setdefault(only, {})[key.rpartition(".")[2]] = CHECKS.get(key, values.kind)(value)
                continue
            reveal = partial(receivers.reveal, folder=folder, environment=environment)
            if key not in SECRETS:
                found[key] = CHECKS[key](value)
            elif key in secrets:
                found[key] = receivers.of_tables(value, reveal) if key == "receivers" else CHECKS[key](reveal(value))
        except ValueError as error:
            raise BadSettings(f"{where}: {error}") from None
        if key == "logdirs":
            found[key] = tuple(os.path.abspath(os.path.join(folder, each)) for each in found[key])
        elif key in ("state_dir", "tls_cert", "tls_key"):
            found[key] = os.path.abspath(os.path.join(folder, found[key]))
    try:
        found["receivers"] = receivers.named([*found.pop("webhook", ()), *found.get("receivers", ())])
    except ValueError as error:
        raise BadSettings(f"{config}: receivers: {error}") from None
    if "receivers" in secrets and found.get("stacks") and not py_spy.program():
        raise BadSettings("stacks needs py-spy: install tfwatchd with its dependencies, or put py-spy on PATH")
    if ("tls_cert" in found) != ("tls_key" in found):
        raise BadSettings("tls_cert and tls_key go together; only one is set")
    found.setdefault("state_dir", default_state_dir(environment))
    found.setdefault("discover", not found.get("logdirs"))
    thresholds = Thresholds(**{key.partition(".")[2]: value for key, value in found.items() if "." in key})
    by_run, by_job = (
        tuple((pattern, replace(thresholds, **changes)) for (own, pattern), changes in chosen.items() if own == table)
        for table in _PATTERN_TABLES
    )
    thresholds = replace(thresholds, overrides=by_run, job_overrides=by_job)
    return Settings(**{key: value for key, value in found.items() if "." not in key}, thresholds=thresholds)


def default_state_dir(environment: Mapping[str, str]) -> str:
    """A cluster's hosts often share a home directory, so each has a folder of its own in it."""
    if given := environment.get("STATE_DIRECTORY"):
        return given.partition(":")[0]
    base = environment.get("XDG_STATE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.local/state")
    return os.path.abspath(os.path.join(base, "tfwatchd", os.uname().nodename.replace("/", "_")))


def _from_environment(environment: Mapping[str, str]) -> Iterator[_Given]:
    for name, value in environment.items():
        if not name.startswith(PREFIX) or name == CONFIG_VARIABLE or _SERVICE_LINKS.fullmatch(name):
            continue
        if name not in VARIABLES:
            raise BadSettings(f"unknown variable {name}{_suggestion(name, [*VARIABLES, CONFIG_VARIABLE], PREFIX)}")
        key = VARIABLES[name]
        if value and key in _SEPARATORS:
            yield _Given(key, [part.strip() for part in value.split(_SEPARATORS[key]) if part.strip()], name)
        elif value:
            yield _Given(key, value, name)


def _from_file(path: str) -> Iterator[_Given]:
    text = _read(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(f"{path} is not valid TOML: {error}{_hint(text, str(error))}") from None
    except RecursionError:
        raise BadSettings(f"{path} nests its lists or tables too deeply") from None
    nested, patterned = table.pop("thresholds", {}), {name: table.pop(name, {}) for name in _PATTERN_TABLES}
    if not isinstance(nested, dict):
        raise BadSettings(f"{path}: thresholds must be a table: write [thresholds] on a line of its own")
    for key, value in table.items():
        if key == "kind":
            raise BadSettings(f'{path}: kind belongs in a [runs."PATTERN"] or [jobs."PATTERN"] table')
        if key not in KEYS:
            raise BadSettings(f"{path}: unknown key {key!r}{_suggestion(key, KEYS, 'thresholds.')}")
        yield _Given(key, value, f"{path}: {key}", os.path.dirname(path))
    yield from _thresholds(path, "thresholds", nested, None)
    for own, by_pattern in patterned.items():
        if not isinstance(by_pattern, dict) or not all(isinstance(each, dict) for each in by_pattern.values()):
            example = f'[{own}."{_PATTERN_TABLES[own]}"]'
            raise BadSettings(f"{path}: {own} must hold tables that are named by a pattern, such as {example}")
        for given, changes in by_pattern.items():
            if own == "runs" and not given.startswith(("/", "~", "*")):
                raise BadSettings(f"{path}: the pattern {given!r} can match no run, since it must match a whole path")
            yield from _thresholds(path, f'{own}."{given}"', changes, (own, os.path.expanduser(given)))


def _thresholds(path: str, heading: str, table: Mapping[str, object], only: tuple[str, str] | None) -> Iterator[_Given]:
    """A mistake is named by its key's path: tomllib keeps no line numbers, and one key can stand in many tables."""
    for name, value in table.items():
        key = name if name == "kind" else f"thresholds.{name}"
        where = f"{path}: {heading}.{name}"
        if name == "kind" and not only:
            raise BadSettings(f'{where}: kind belongs in a [runs."PATTERN"] or [jobs."PATTERN"] table')
        if name in KEYS:
            raise BadSettings(f"{where}: {name!r} belongs above [thresholds] and [runs]")
        if key not in (*KEYS, "kind"):
            names = [known.removeprefix("thresholds.") for known in (*KEYS, "kind")]
            raise BadSettings(f"{path}: unknown key '{heading}.{name}'{_suggestion(name, names, '')}")
        yield _Given(key, value, where, only=only)


def _hint(text: str, error: str) -> str:
    """It never quotes the line, which may hold a secret."""
    if re.search("[\u00a0\u2018\u2019\u201c\u201d]", text):
        return "; it holds no-break spaces or curly quotes, so retype what was pasted"
    at = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(at[1]) - 1 if at else -1]
    is_bare = re.match(r"[^=#]+= *\[? *(\d[\d.]* ?[a-zA-Z]|[a-zA-Z~/.])", line) and "overwrite" not in error
    return '; text, a path and a time such as "30s" need quotes' if is_bare else ""


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadSettings(f"cannot read the settings file {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadSettings(f"{path} is over 1 MiB: it cannot be a settings file")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadSettings(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None


def _suggestion(name: str, known: Iterable[str], prefix: str) -> str:
    """A prefix that names share would make any two look alike."""
    short = {each.removeprefix(prefix).lower(): each for each in known}
    nearest = difflib.get_close_matches(name.removeprefix(prefix).lower(), short, n=1)
    return f"; did you mean {short[nearest[0]]!r}?" if nearest else ""


def check_logdirs(logdirs: Iterable[str]) -> None:
    """A directory may appear later. But if even its parent is missing, the path is more likely a typo."""
    for path in logdirs:
        try:
            os.scandir(path).close()
        except FileNotFoundError:
            if not os.path.isdir(parent := os.path.dirname(path)):
                problem = f"{parent} does not exist; check the path, or create it first"
                raise BadSettings(f"cannot watch {path}: {problem}") from None
        except NotADirectoryError:
            problem = "it is not a directory; name the folder that holds the event files"
            raise BadSettings(f"cannot watch {path}: {problem}") from None
        except OSError as error:
            raise BadSettings(f"cannot watch {path}: {error.strerror}") from None
