"""`tfwatchd profile`: where a step's time goes, from a trace or a model."""

import os
import stat
import sys
from argparse import Namespace
from collections import Counter
from typing import Any

from tfwatchd.cli import output
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.core.text import clean
from tfwatchd.formats.tfevents.names import is_event_file
from tfwatchd.formats.walk import walk
from tfwatchd.offline import profiles
from tfwatchd.offline.models import parent
from tfwatchd.offline.models.files import kind_of
from tfwatchd.offline.profiles import Profile
from tfwatchd.offline.traces import export, files
from tfwatchd.offline.traces.tally import HOW_TO_RECORD
from tfwatchd.offline.traces.timeline import Unreadable, Untraced
from tfwatchd.views import strict_json
from tfwatchd.views.profiles import lines


def _read(path: str, step: int | None) -> Profile:
    """Raises Unreadable."""
    try:
        with open(path, "rb", buffering=0) as file, output.progress(os.fstat(file.fileno()).st_size) as advance:
            return profiles.of_trace(path, files.read(file, os.path.basename(path), advance), step)
    except OSError as error:
        raise Failed(f"cannot read {path}: {error.strerror}") from None


def _newest(folder: str, step: int | None) -> Profile | None:
    """Traces of their own come first: a log may be gigabytes long, and hold none."""
    found = dict(filter(None, walk(folder, Counter(), files.may_hold_one)))

    def rank(path: str) -> tuple[bool, float]:
        # The profiler's trace.json is a shortened copy of the .xplane.pb that it wrote just before.
        return not is_event_file(os.path.basename(path)), found[path].st_mtime + 60 * path.endswith(".xplane.pb")

    failures = []
    for path in sorted(found, key=rank, reverse=True):
        try:
            return _read(path, step)
        except Unreadable as error:
            is_plain_log = isinstance(error, Untraced) and is_event_file(os.path.basename(path))
            if not is_plain_log:
                failures.append(Failed(f"{path} {error}"))
    if failures:
        raise failures[0]
    return None


def _trace(path: str, step: int | None) -> Profile | None:
    """None for a model."""
    kind = kind_of(path)
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):
            return None if kind and not files.is_binary_trace(path) else _read(path, step)
        if not stat.S_ISDIR(mode):
            raise BadSettings(f"cannot profile {path}: it is neither a folder nor a plain file")
        os.scandir(path).close()
    except OSError as error:
        if kind:
            return None  # a checkpoint goes by its files' common start
        raise BadSettings(f"cannot profile {path}: {error.strerror}") from None
    except Unreadable as error:
        raise Failed(f"{path} {error}") from None
    found = None if kind == "saved_model" else _newest(path, step)
    if not (found or kind):
        raise Failed(f"there is no trace under {path}, and it is not a model; {HOW_TO_RECORD}")
    return found


def _measure(paths: list[str], options: Namespace) -> tuple[list[Profile], list[dict[str, Any]]]:
    if options.step is not None:
        raise BadSettings(f"--step is for traces, and {paths[0]} is a model")
    asked = parent.requests(paths, options.input or (), options.output or (), options.runs, options.logdir)
    print(f"Loading {clean(' and '.join(paths))}. A model can run any code: load only what you trust.", file=sys.stderr)
    answer = parent.measure(asked)
    return list(map(profiles.of_model, answer.models)), answer.differences


def _export(profile: Profile, target: str) -> None:
    if profile.timeline is None:
        raise Failed(f"{profile.document['path']} gives no trace, so there is nothing for --chrome-trace")
    with output.writing(target) as file:
        export.write(profile.timeline, file)


def _spare_inputs(target: str | None, paths: list[str]) -> None:
    if not target or not os.path.isfile(target):
        return
    is_read = output.is_one_of(target, paths)
    if is_read or is_event_file(os.path.basename(target)) or kind_of(target) or target.endswith(".xplane.pb"):
        raise BadSettings(f"--chrome-trace would overwrite {target}; name another file")


def main(options: Namespace) -> None:
    if options.top < 1:
        raise BadSettings(f"--top must be at least 1, not {options.top}")
    paths = [options.subject, options.against] if options.against else [options.subject]
    traces = [_trace(path, options.step) for path in paths]
    found = list(filter(None, traces))
    outputs: list[dict[str, Any]] = []
    _spare_inputs(options.chrome_trace, paths + [trace.file for trace in found])
    if not found:
        found, outputs = _measure(paths, options)
    elif len(found) < len(paths):
        raise BadSettings(f"cannot compare a trace with a model, and {paths[traces.index(None)]} is a model")
    elif flag := next((name for name in ("input", "output", "runs", "logdir") if vars(options)[name]), None):
        raise BadSettings(f"--{flag} is for models, and {found[0].file} is a trace; name the model's own file")
    if options.chrome_trace:
        _export(found[0], options.chrome_trace)
    document = strict_json.strict(
        profiles.compared(found[0], found[1], outputs) if options.against else found[0].document
    )
    if options.json:
        print(strict_json.pretty(document))
    else:
        output.show([*lines(document, options.top), *output.wrote(options.chrome_trace, options.logdir)])
