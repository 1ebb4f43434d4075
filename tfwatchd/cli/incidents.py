"""`tfwatchd incidents`: what happened, from the state directory. No daemon need run."""

import io
import os
from argparse import Namespace

from tfwatchd.cli import stored
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.daemon import settings
from tfwatchd.offline import replay
from tfwatchd.store import database, recordings
from tfwatchd.store.database import Record
from tfwatchd.views import incidents, strict_json, terminal

LISTED = 50


def main(options: Namespace) -> None:
    if options.export and not options.id:
        raise BadSettings("--export needs the ID of an incident; tfwatchd incidents lists them")
    folder = stored.folder_of(settings.load(options.config, os.environ, vars(options), secrets=()))
    with stored.reading(folder):
        prefix = (options.id or "").encode(errors="replace").decode()
        found = database.history(folder, -1, prefix=prefix) if stored.has_database(folder) else []
        if options.id:
            _tell(_only(found, options.id, folder), folder, options)
        else:
            _list(found, folder, options.json)


def _only(found: list[Record], prefix: str, folder: str) -> Record:
    if len(found) != 1:
        count = f"{len(found)} incidents begin" if found else "no incident begins"
        raise Failed(f"in {folder}, {count} with {prefix!r}; tfwatchd incidents lists them")
    return found[0]


def _list(found: list[Record], folder: str, as_json: bool) -> None:
    documents = [incidents.document(each.incident, each.detail, each.actions) for each in found]
    documents.sort(key=lambda each: -each["started"])
    if as_json:
        return print(strict_json.pretty({"incidents": documents}))
    older = [f"There are {len(found) - LISTED} older incidents. Add --json to list all."] if len(found) > LISTED else []
    lines = [*incidents.listing(documents[:LISTED]), *older, "", "For details and a timeline: tfwatchd incidents ID"]
    print(terminal.text(lines if found else [f"No incidents in {folder}."]), end="")


def _tell(record: Record, folder: str, options: Namespace) -> None:
    recording = b"".join(recordings.gather(folder, record.chunks))
    if options.export:
        return _export(recording, options.export)
    document = incidents.document(record.incident, record.detail, record.actions)
    if not options.json:  # the replay takes a while on a host with many jobs
        print(terminal.text([*incidents.told(document), ""]), end="", flush=True)
    played = replay.play(recordings.read(io.BytesIO(recording), "its recording"))
    moments = incidents.moments(record.incident, (snapshot for snapshot, _ in played))
    if options.json:
        return print(strict_json.pretty({"incidents": [document | {"timeline": moments}]}))
    timeline = (
        incidents.timeline(document, moments) if moments else ["There is no timeline: the recording is not stored."]
    )
    print(terminal.text(timeline), end="")


def _export(recording: bytes, path: str) -> None:
    if not recording:
        raise Failed("the recording of this incident is not stored; raise recordings_bytes to keep more")
    try:
        with open(path, "wb") as file:
            file.write(recording)
    except OSError as error:
        raise Failed(f"cannot use {path}: {error.strerror}") from None
    holds = "the names of this host and of its runs, tags, programs and users, with their readings"
    print(
        terminal.text([f"Wrote {path}. It holds {holds},", "and no secret, argument, variable, stack or output."]),
        end="",
    )
