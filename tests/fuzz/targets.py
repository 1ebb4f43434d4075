"""One function for each of our parsers. It takes any bytes, and may raise nothing but the parser's own refusal."""

import contextlib
import gzip
import io
import os
import socket
import tempfile
from dataclasses import replace
from functools import cache, partial
from unittest import mock

from google.protobuf.message import DecodeError

from tests.formats.test_wandb import run_file
from tests.support import readers
from tests.support.records import record
from tests.support.story import RUN, Story
from tfwatchd.core import engine
from tfwatchd.core.errors import BadSettings
from tfwatchd.core.frame import RunReading
from tfwatchd.core.history import queues
from tfwatchd.core.history.progress import Progress
from tfwatchd.core.snapshot import Outputs
from tfwatchd.daemon import receivers, server, settings
from tfwatchd.daemon.access import Access
from tfwatchd.daemon.journal import Journal
from tfwatchd.daemon.routes import Routes
from tfwatchd.formats import tables, trainer_state, wandb
from tfwatchd.formats.console import log as console_log
from tfwatchd.formats.endings import crash_reason, ending
from tfwatchd.formats.format import Options
from tfwatchd.formats.tail import Tail
from tfwatchd.formats.tfevents import graphs, names, steps
from tfwatchd.formats.tfevents.records import RecordReader
from tfwatchd.notify import relay
from tfwatchd.offline import profiles, replay
from tfwatchd.offline.runs import endings, report
from tfwatchd.offline.runs.scan import Scan
from tfwatchd.offline.runs.survey import Survey
from tfwatchd.offline.traces import executor, export, files
from tfwatchd.offline.traces.timeline import Timeline, Unreadable
from tfwatchd.sources import host
from tfwatchd.sources.jobs import identities, outputs
from tfwatchd.sources.linux import cgroups, kernel, mounts, processes
from tfwatchd.sources.ras import answers
from tfwatchd.sources.runs import writers
from tfwatchd.store import codec, recordings
from tfwatchd.views import metrics, reports, status, strict_json, terminal
from tfwatchd.views import profiles as profile_views
from tfwatchd.views.text import plain

# Parts an input, so that checksums do not keep the fuzzer out of what lies behind them.
SEPARATOR = b"\n--\n"


@contextlib.contextmanager
def saved(data):
    with open(os.memfd_create("input"), "r+b", buffering=0) as file:
        file.write(data)
        file.seek(0)
        yield file, f"/proc/{os.getpid()}/fd/{file.fileno()}"


@cache
def trained():
    return Story().trains(seconds=30)


def show(snapshot):
    terminal.render(document := status.document(snapshot, ["*"], Outputs()))
    strict_json.encode(document)
    metrics.families(snapshot, ["*"], Outputs())


def records(data):
    """Every second part is framed. A reader that follows the file as it grows must come to its end."""
    data = b"".join(record(part) if at % 2 else part for at, part in enumerate(data.split(SEPARATOR)))
    with saved(data) as (file, _):
        reader = RecordReader()
        for size in (len(data) // 2, len(data)):
            for found in reader.read(file.fileno(), size, 1 << 30):
                assert all(record(each) in data for each in found)
        assert reader.at_end and reader.offset <= len(data)


def events(data):
    with saved(b"".join(map(record, data.split(SEPARATOR)))) as (_, path):
        tail, story, survey = Tail(path, "", Options()), trained(), Survey()
        run = RunReading(RUN, (tail.label,), tuple(tail.poll(has_writer=True)), queues=tail.reader.queues)
        show(engine.step(story.state, replace(story.snapshot.frame, runs=(run,)), story.thresholds)[1])
        survey.scan(Scan(path, survey.format, lambda _: None))
    reported = report.of(RUN, survey, ()) | {"outputs": [], "ending": endings.document(ending.Ending(), None, None)}
    found = strict_json.strict({"runs": [reported], "advice": list(report.advice(RUN, survey))})
    strict_json.pretty(found)
    plain(reports.lines(found | {"problems": []}, charts=True))


def follow(log_format, data):
    """A cut changes no point, and the engine takes whatever comes of it."""
    cut, whole = (readers.read(log_format, data, cuts) for cuts in ([len(data) // 3], []))
    # A console's reader may give fewer points for a burst.
    assert log_format is console_log or cut.everything == whole.everything
    with saved(data) as (_, path):
        tail, story = Tail(path, "", Options(), log_format), trained()
        run = RunReading(RUN, (tail.label,), tuple(tail.poll()))
    show(engine.step(story.state, replace(story.snapshot.frame, runs=(run,)), story.thresholds)[1])


def table(data):
    tables.looks_like(data)
    follow(tables, data)


def wandb_run(data):
    """The last part is not framed."""
    *framed, rest = data.split(SEPARATOR)
    follow(wandb, run_file(*framed) + rest)


def show_profile(timeline):
    document = strict_json.strict(profiles.of_trace("", timeline, None).document)
    strict_json.pretty(document)
    plain(profile_views.lines(document, 10))
    export.write(timeline, io.StringIO())


def graph(data):
    """A GraphDef, or a RunMetadata."""
    with contextlib.suppress(DecodeError):
        queues.largest(Progress(graph=graphs.queues(data)), 1)
    with contextlib.suppress(DecodeError, Unreadable):
        steps.slowest(0, steps.nodes(data))
        executor.add(timeline := Timeline("run_metadata"), data, 0)
        show_profile(timeline)


def trace(data):
    with saved(data) as (file, _), contextlib.suppress(Unreadable):
        show_profile(files.read(file, "", lambda _: None))


def recording(data):
    with contextlib.suppress(codec.Unreadable):
        for snapshot, _ in replay.play(recordings.read(io.BytesIO(gzip.compress(data, 1)), "")):
            show(snapshot)


def config(data):
    # It must name no real file, and Apprise's parser is not ours.
    secrets = mock.patch.object(receivers, "open", lambda *_: io.BytesIO(b"secret"), create=True)
    with saved(data) as (_, path), secrets, mock.patch.object(relay, "knows", bool), contextlib.suppress(BadSettings):
        settings.load(path, {}, {})


def process(data):
    """The first four parts are what a job's user can choose. The last stands for the kernel's own tables."""
    parts = [os.fsdecode(each) for each in data.split(SEPARATOR)] + [""] * 5
    name, command, environment, path, table = parts[:5]
    stat = f"1 ({name[:15]}) S" + " 1" * 50
    texts = {"stat": stat, "cmdline": command, "environ": environment, "cgroup": path, "status": "Uid:\t0\n"}
    with mock.patch.object(kernel, "read", lambda file, *_: texts.get(os.path.basename(file), table)):
        assert processes.read_stat(os.getpid()).name == name[:15]
        identities._read(processes.read_stat(os.getpid()))
        cgroups.Cgroups().read(os.getpid())
        mounts.translate(f"/{path}", mounts.read(), mounts.read())
        host.read()
    writers.could_have_opened(processes.read_stat(os.getpid()), names.origin(path, "host"), None)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(os.fsencode(command))
        lines = outputs.tail(outputs.Output(file.name, os.fstat(file.fileno()).st_ino, 0))
        assert all(each.line.isprintable() for each in crash_reason.read(lines))
        assert (ending.read(lines).error or "").isprintable()


@cache
def _server():
    folder = tempfile.TemporaryDirectory()
    given = settings.Settings(state_dir=folder.name)
    made = server.Server(given.listen._replace(port=0), Access(given))
    made.rate_limit.charge = lambda *_: None  # or nearly every input would be refused
    routes = Routes(given, Journal(given, ""), made)
    routes.snapshot = trained().snapshot
    made.routes = routes.table()
    made.server_close()
    return made, folder


def request(data):
    # Over TCP, since the server asks the kernel who its client is.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        theirs = socket.create_connection(listener.getsockname())
        ours, _ = listener.accept()
    with ours, theirs:
        theirs.sendall(data + b"\r\n\r\n")
        server._Handler(ours, ("127.0.0.1", 0), _server()[0])


def ras(data):
    with contextlib.suppress(answers.Unusable):
        assert repr(answers.lag(data, {1})).isprintable()


TARGETS = {
    **{each.__name__: each for each in (records, events, graph, recording, config, process, request, ras)},
    "chrome": trace,
    "xplane": trace,
    "table": table,
    "wandb": wandb_run,
    "trainer_state": partial(follow, trainer_state),
    "console": partial(follow, console_log),
}
