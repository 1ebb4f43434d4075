"""`tfwatchd incidents`: what happened, from the state directory. No daemon need run."""

import io
from argparse import Namespace
from typing import Any

from tfwatchd.cli import output, stored
from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.daemon import settings
from tfwatchd.offline import replay
from tfwatchd.store import database, recordings
from tfwatchd.store.database import Record
from tfwatchd.views import incidents, strict_json
from tfwatchd.views.text import Block

LISTED = 50


def main(options: Namespace) -> None:
    if options.export and not options.id:
        raise BadSettings("--export needs the ID of an incident; tfwatchd incidents lists them")
    folder = stored.folder_of(settings.of_command(options, secrets=()))
    with stored.reading(folder):
        prefix = options.id.encode(errors="replace").decode()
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
    documents = [incidents.document(record.incident, record.detail, record.actions) for record in found]
    documents.sort(key=lambda document: -document["started"])
    if as_json:
        print(strict_json.pretty({"incidents": documents}))
    elif documents:
        lines: list[Block] = [incidents.listing(documents[:LISTED])]
        if len(documents) > LISTED:
            lines.append(f"There are {len(documents) - LISTED} older incidents. Add --json to list all.")
        output.show([*lines, "", "For details and a timeline: tfwatchd incidents ID"])
    else:
        output.show([f"No incidents in {folder}."])


def _tell(record: Record, folder: str, options: Namespace) -> None:
    recording = b"".join(recordings.gather(folder, record.chunks))
    document = incidents.document(record.incident, record.detail, record.actions)
    if options.export:
        _export(recording, options.export)
    elif options.json:
        print(strict_json.pretty({"incidents": [document | {"timeline": _moments(record, recording)}]}))
    else:
        output.show(incidents.lines(document))  # first, since the replay takes a while on a host with many jobs
        if moments := _moments(record, recording):
            output.show(["", incidents.timeline(document, moments)])
        else:
            output.show(["", "There is no timeline: the recording is not stored."])


def _moments(record: Record, recording: bytes) -> list[dict[str, Any]]:
    played = replay.play(recordings.read(io.BytesIO(recording), "its recording"))
    return incidents.moments(record.incident, (snapshot for snapshot, _ in played))


def _export(recording: bytes, path: str) -> None:
    if not recording:
        raise Failed("the recording of this incident is not stored; raise recordings_bytes to keep more")
    with output.writing(path) as file:
        file.buffer.write(recording)
    holds = "the names of this host and of its runs, tags, programs and users, with their readings"
    output.show([f"Wrote {path}. It holds {holds},", "and no secret, argument, variable, stack or output."])
