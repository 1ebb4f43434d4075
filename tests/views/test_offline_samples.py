"""The samples of `inspect` and `profile` in the manual begin as the commands do, but for figures and paths."""

import contextlib
import itertools
import json
import re

from tests.support.commands import tfwatchd
from tests.support.records import append, scalars
from tests.support.rig import REPOSITORY
from tests.traces.test_made_traces import span, step
from tfwatchd.core.incidents import Alert, Finding, Incident
from tfwatchd.store import codec, database


def masked(text):
    return re.sub(r"ID \w{8}-\w{8}|\d[\d.,:-]*", "#", " ".join(re.sub("steps/s [▁-█]+", "", text).split()))


def assert_shown(command, *arguments):
    """Without the command and the line that names the path."""
    page = (REPOSITORY / "docs/profile.md").read_text()
    sample = re.search(rf"(?m)^    \$ tfwatchd {command} .*\n.*\n((?:    .*\n)+)", page)[1]
    assert masked(sample) in masked(tfwatchd(command, *arguments)[1])


def test_the_sample_of_inspect(tmp_path):
    append(tmp_path, *(scalars(n, 1.8e9 + n, loss=1) for n in range(30)))
    finding = Finding(Alert.STALLED, "job", "deadlock", str(tmp_path), "", "", "")
    record = database.Record(Incident("6b30257f-8f3fe4b1", finding, "host", 1.8e9 + 60))
    with contextlib.closing(database.open_to_write(str(tmp_path))) as connection:
        database.apply(connection, {("incidents", record.incident.id): (1, codec.encode(record))})

    assert_shown("inspect", tmp_path, "--state-dir", tmp_path)


def test_the_sample_of_profile(tmp_path):
    events = []
    for number, (start, end) in enumerate(itertools.pairwise(n * 100_000 for n in (0, 3, 5, 6, 7, 8))):
        events += [step(number, start, end - start), span("cpu_op", "aten::addmm", start, 14_000)]
        events += [span("python_function", "train.py(3): augment", start + 14_000, 80_000)]
    (tmp_path / "trace.json").write_text(json.dumps(events))

    assert_shown("profile", tmp_path)
