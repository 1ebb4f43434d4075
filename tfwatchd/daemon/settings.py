"""Settings: one TOML file, then TFWATCHD_* variables, then flags."""

import json
import os
import re
import tomllib
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tfwatchd.core.errors import BadSettings
from tfwatchd.core.text import clean
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.daemon import receivers, values
from tfwatchd.daemon.values import Address, Check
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
        return self.discover or any(kernel.is_under(run, clean(folder)) for folder in self.logdirs)


def _checks(folder: str, environment: Mapping[str, str]) -> dict[str, Check]:
    """Of each key but the thresholds. Relative paths start from `folder`."""

    def path(value: object) -> str:
        return os.path.abspath(os.path.join(folder, values.path(value)))

    def secret(check: Check) -> Check:
        return lambda value: check(receivers.reveal(value, folder, environment))

    return {
        "logdirs": values.several(path),
        "discover": values.switch,
        "gpu_jobs": values.switch,
        "gpm": values.switch,
        "ras": values.switch,
        "listen": values.address,
        "webhook": secret(receivers.of_urls),
        "receivers": lambda tables: receivers.of_tables(tables, secret),
        "external_url": values.url,
        "tls_cert": path,
        "tls_key": path,
        "bearer_token": secret(values.token),
        "basic_auth": secret(values.user_and_password),
        "silences": receivers.silences,
        "group_seconds": values.seconds_or_zero,
        "heartbeat": secret(values.url),
        "heartbeat_seconds": values.seconds,
        "recordings_bytes": values.size,
        "stacks": values.switch,
        "error_lines": values.switch,
        "gpu_hour_price": values.price,
        "restart_seconds": values.seconds,
        "state_dir": path,
        "interval": values.interval,
        "retire_seconds": values.seconds,
        "scalars": values.several(values.text),
        "progress_pattern": values.progress_pattern,
        "log_level": values.any_case("debug", "info", "warning", "error"),
    }


_THRESHOLDS: dict[str, Check] = {
    threshold.name: values.ratio if threshold.name.endswith("_ratio") else values.seconds
    for threshold in fields(Thresholds)
    if threshold.type is float
}
KEYS = (*_checks("", {}), *(f"thresholds.{name}" for name in _THRESHOLDS))
VARIABLES = {PREFIX + key.upper().replace(".", "_"): key for key in KEYS if key not in ("receivers", "silences")}
CREDENTIALS = ("bearer_token", "basic_auth")
SECRETS = ("webhook", "heartbeat", "receivers", *CREDENTIALS)
_SEPARATORS = {"logdirs": os.pathsep, "webhook": None, "scalars": ","}
# Kubernetes sets these for a Service that is named tfwatchd.
_SERVICE_LINKS = re.compile(rf"{PREFIX}(\w+_)?(PORT|SERVICE_HOST|SERVICE_PORT)(_\w+)?")
_KIND = values.any_case("trainer", "learner", "evaluator", "notebook", "debugger", "server")


def of_command(options: Namespace, secrets: Collection[str] = SECRETS) -> Settings:
    return load(options.config, os.environ, vars(options), secrets)


def load(
    config: str | None, environment: Mapping[str, str], flags: Mapping[str, object], secrets: Collection[str] = SECRETS
) -> Settings:
    """`secrets` are the keys of that kind that the command needs. Its user may not be able to read the others."""
    config = config or environment.get(CONFIG_VARIABLE)
    skipped = set(SECRETS) - set(secrets)
    checks = _checks("", environment) | _THRESHOLDS
    found = _from_file(os.path.expanduser(config), environment, skipped) if config else {}
    for place, key, value in (*_variables(environment), *_flags(flags)):
        if key not in skipped:
            with values.at(place):
                found[key] = checks[key](value)
    with values.at(f"{config}: receivers"):
        found["receivers"] = receivers.named([*found.pop("webhook", ()), *found.get("receivers", ())])
    if "receivers" in secrets and found.get("stacks") and not py_spy.program():
        raise BadSettings("stacks needs py-spy: install tfwatchd with its dependencies, or put py-spy on PATH")
    if ("tls_cert" in found) != ("tls_key" in found):
        raise BadSettings("tls_cert and tls_key go together; only one is set")
    found.setdefault("state_dir", default_state_dir(environment))
    found.setdefault("discover", not found.get("logdirs"))
    general = Thresholds(**{name: found.pop(name) for name in found.keys() & _THRESHOLDS.keys()})
    by_run = _on_top_of(general, found.pop("runs", {}))
    by_job = _on_top_of(general, found.pop("jobs", {}))
    return Settings(**found, thresholds=replace(general, overrides=by_run, job_overrides=by_job))


def _on_top_of(general: Thresholds, by_pattern: Mapping[str, Any]) -> tuple[tuple[str, Thresholds], ...]:
    return tuple((pattern, replace(general, **changes)) for pattern, changes in by_pattern.items() if changes)


def default_state_dir(environment: Mapping[str, str]) -> str:
    """A cluster's hosts often share a home directory, so each has a folder of its own in it."""
    if given := environment.get("STATE_DIRECTORY"):
        return given.partition(":")[0]
    base = environment.get("XDG_STATE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.local/state")
    return os.path.abspath(os.path.join(base, "tfwatchd", os.uname().nodename.replace("/", "_")))


def _flags(flags: Mapping[str, object]) -> Iterator[tuple[str, str, object]]:
    """Each one's name, its key and its value."""
    for key, value in flags.items():
        if key in KEYS and value not in (None, []):
            yield "LOGDIR" if key == "logdirs" else f"--{key.replace('_', '-')}", key, value


def _variables(environment: Mapping[str, str]) -> Iterator[tuple[str, str, object]]:
    """Each one's name, its key and its value."""
    for name, value in environment.items():
        if not name.startswith(PREFIX) or name == CONFIG_VARIABLE or _SERVICE_LINKS.fullmatch(name):
            continue
        if name not in VARIABLES:
            hint = values.suggestion(name, [*VARIABLES, CONFIG_VARIABLE], PREFIX)
            raise BadSettings(f"unknown variable {name}{hint}")
        key = VARIABLES[name].removeprefix("thresholds.")
        if not value:
            continue
        if key in _SEPARATORS:
            yield name, key, [part.strip() for part in value.split(_SEPARATORS[key]) if part.strip()]
        else:
            yield name, key, value


def _from_file(path: str, environment: Mapping[str, str], skipped: Collection[str]) -> dict[str, Any]:
    table = {key: value for key, value in _parse(path).items() if key not in skipped}
    checks = _checks(os.path.dirname(path), environment)
    # A key that is added at the end of a file lands in its last table, so each knows where the others belong.
    no_kind = _misplaced(["kind"], 'in a [runs."PATTERN"] or [jobs."PATTERN"] table')
    in_a_table = _misplaced(checks, "above [thresholds] and [runs]") | _THRESHOLDS
    by_pattern = in_a_table | {"kind": _KIND}
    with values.at(path):
        found = values.table(table.pop("thresholds", {}), in_a_table | no_kind, "thresholds")
        found["runs"] = _by_pattern(table.pop("runs", {}), "runs", values.pattern, by_pattern, "/data/rl/*")
        found["jobs"] = _by_pattern(table.pop("jobs", {}), "jobs", os.path.expanduser, by_pattern, "train.py in *")
        return found | values.table(table, checks | no_kind | _misplaced(_THRESHOLDS, "under [thresholds]"))


def _misplaced(keys: Iterable[str], place: str) -> dict[str, Check]:
    def refuse(_: object) -> None:
        raise ValueError(f"it belongs {place}")

    return dict.fromkeys(keys, refuse)


def _by_pattern(
    tables: object, heading: str, check_pattern: Check, checks: Mapping[str, Check], example: str
) -> dict[str, Any]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError(f'{heading} must hold tables that are named by a pattern, such as [{heading}."{example}"]')
    return {
        check_pattern(pattern): values.table(table, checks, f'{heading}."{pattern}"')
        for pattern, table in tables.items()
    }


def _parse(path: str) -> dict[str, Any]:
    text = _read(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(f"{path} is not valid TOML: {error}{_hint(text, str(error))}") from None
    except RecursionError:
        raise BadSettings(f"{path} nests its lists or tables too deeply") from None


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
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadSettings(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from None


def check_logdirs(logdirs: Iterable[str]) -> None:
    """A directory may appear later. But if even its parent is missing, the path is more likely a typo."""
    for path in logdirs:
        with values.at(f"cannot watch {path}"):
            try:
                os.scandir(path).close()
            except FileNotFoundError:
                if not os.path.isdir(parent := os.path.dirname(path)):
                    raise ValueError(f"{parent} does not exist; check the path, or create it first") from None
            except NotADirectoryError:
                raise ValueError("it is not a directory; name the folder that holds the event files") from None
            except OSError as error:
                raise ValueError(error.strerror) from None
