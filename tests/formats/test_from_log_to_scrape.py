"""Whatever one job prints or logs, the scrape, the JSON and the stored state still serve the job beside it."""

import json
import os
import zlib
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.messages import Event
from tests.support.records import record
from tests.support.story import PID, RUN, Story
from tfwatchd.core import containment
from tfwatchd.core.accounts.ledger import Ledger
from tfwatchd.core.frame import RunReading
from tfwatchd.core.snapshot import Outputs
from tfwatchd.formats import tables
from tfwatchd.formats.console import log as console
from tfwatchd.formats.console.line import parse
from tfwatchd.formats.format import Options
from tfwatchd.formats.gains import Gains
from tfwatchd.formats.tfevents import log as events
from tfwatchd.store import codec, states
from tfwatchd.views import explanations, metrics, status, strict_json, terminal, totals, totals_text
from tfwatchd.views.history import History

ODD = "/runs/odd"
INT64 = range(-(2**63), 2**63)


def ids(first):
    return ",".join(str(first + offset) for offset in range(128))


counts = st.sampled_from(["0", "7", "999999999", "9" * 12, "9" * 15, "9" * 400, "999,999,999,999", ids(100), "٣", "-1"])
numbers = st.sampled_from(["0", "0.5", "-1", "nan", "-inf", "1e308", "-1e308", "1e999", "5e-324", "9" * 400])
tags = st.sampled_from(
    [
        *("loss", "val_loss", "grad_norm", "data_time", "time", "global_step/sec", "queue_fill", " bar", "missing"),
        *("tfwatchd/input_wait_ratio", "tfwatchd/input_wait_seconds", "tfwatchd/phase/x", "data_loading(%)"),
        *('loss "NaN\\', "loss\n# EOF", "loss \ud800", "loss \udcff", "loss \0\x1b[2J", "loss" + "x" * 5000),
    ]
)
LINES = [
    "step {step}/{total} {tag} {value} loss 1.0",
    "epoch {epoch} [{step}/{total}] loss {value} data_time {value} time {value}",
    "Epoch {epoch}: 50%|#| {step}/{total} [00:01<00:01, loss={value}]",
    "batch {total} loss {value}",
]


@st.composite
def logs(draw):
    """A format, and what its file gains at each tick. Counters must move, or they are not believed."""
    log_format = draw(st.sampled_from([console, tables, events]))
    line = draw(st.sampled_from(LINES))
    fields = {"total": draw(counts), "epoch": draw(counts), "tag": draw(tags)}
    stride = draw(st.sampled_from([1, 10**9, 2**50, 2**59]))
    ticks = []
    for tick in range(4):
        rows = []
        for step in range(3 * tick * stride, 3 * (tick + 1) * stride, stride):
            fields |= {"step": step, "value": draw(numbers)}
            wall_time = draw(st.sampled_from([1.8e9 + 30 + 3 * tick + len(rows), 0.0, -9e29, 9e29, float("nan")]))
            rows.append(written(log_format, line, fields, wall_time))
        ticks.append(b"".join(rows))
    return log_format, ticks


def written(log_format, line, fields, wall_time):
    value = float(fields["value"])
    if log_format is console:
        return f"{line.format_map(fields)}\n".encode(errors="surrogatepass")
    if log_format is tables:
        row = {"step": fields["step"], "timestamp": wall_time, "loss": 1, fields["tag"]: value}
        return f"{json.dumps(row)}\n".encode()
    tag = fields["tag"].encode(errors="replace").decode()
    summary = {"value": [{"tag": tag, "tensor": {"dtype": 2, "double_val": [value]}}]}
    return record(Event(wall_time=wall_time, step=fields["step"], summary=summary).SerializeToString())


class Scrape(list):
    def collect(self):
        return self


class Neighbours(Story):
    """A sound job, and a second one with the run that `odd_series` feeds."""

    odd_series = ()

    def _step(self, frame):
        pid = PID + 50
        odd_job = replace(frame.jobs[0], key=f"{pid}-0", pid=pid, pids=(pid,), open_runs=(ODD,), files=("odd",))
        odd_run = RunReading(ODD, ("odd",), tuple(self.odd_series))
        frame = replace(frame, jobs=(*frame.jobs, odd_job), runs=(*frame.runs, odd_run))
        return containment.step(self.state, frame, self.thresholds)


def whole_number(text):
    assert int(text) in INT64, "many JSON parsers cannot hold this"
    return int(text)


def parsed(document):
    return json.loads(strict_json.encode(document), parse_int=whole_number)


def assert_all_is_served(story):
    snapshot = story.snapshot
    assert snapshot.exception is None
    scrape = generate_latest(Scrape(metrics.families(snapshot, ["*"], Outputs()))).decode()
    assert f'tfwatchd_run_step{{run="{RUN}"}}' in scrape
    document = parsed(status.document(snapshot, ["*"], Outputs()))
    assert RUN in terminal.render(document)
    assert parsed(explanations.document(snapshot))["jobs"]
    return scrape


@settings(max_examples=20)
@given(logs())
@example((console, [f"batch {ids(100 + tick)} loss 1.0\n".encode() for tick in range(8)]))
@example((console, [f"Epoch 999999999: 1%|#| {tick}/{'9' * 15} [00:01<00:01]\n".encode() for tick in range(4)]))
def test_no_log_of_one_job_breaks_the_scrape_the_json_or_the_store(log):
    log_format, ticks = log
    story = Neighbours().trains(seconds=6)
    options = Options()
    reader = log_format.reader(options)
    gains = Gains("odd", "" if log_format is events else log_format.NAME, "", options.counts)
    history = History()
    ledger = Ledger()
    with open(os.memfd_create("log"), "wb", buffering=0) as file:
        for data in ticks:
            file.write(data)
            for batch in reader.read(file.fileno(), file.tell(), 1 << 20):
                gains.add(batch)
            story.odd_series = gains.take(story.wall_offset + story.now)
            story.trains(seconds=3)
            scrape = assert_all_is_served(story)
            history.add(story.snapshot)
            ledger.add(story.snapshot, 10)
    assert list(text_string_to_metric_families(scrape))
    assert parsed(history.of(ODD))["time"]
    report, jobs = totals.of(map(codec.encode, ledger.running), 0, 1.8e9, "job", 0, 20)
    assert len(parsed(totals_text.for_a_page(report | {"jobs": list(map(json.loads, jobs))}))["tables"]["job"]) > 1
    assert states.unpack(states.pack(story.state)).runs.keys() == {RUN, ODD}


@pytest.mark.parametrize(
    ("line", "step"),
    [
        (f"batch {ids(100)} loss 1.0", None),
        ("batch 100,101,102,103,104 loss 1.0", None),
        ("batch 1000,1001,1002 loss 1.0", None),
        (f"loss 1.0 [{ids(100)}] ", None),
        ("step 1,200 loss 1.0", 1200),
        ("step 123,456,789,012/999,000,000,000 loss 1.0", 123_456_789_012),
        ("step 120,0.25,loss 1.0", 120),
        ("step 120, loss 1.0", 120),
        ("[3,  200] loss: 1.0", 200),
    ],
)
def test_a_list_of_ids_is_no_step_but_a_number_with_commas_is(line, step):
    found = parse(line)
    assert (found.counts[0].number if found.is_progress else None) == step


def test_a_state_that_holds_an_impossible_step_opens_and_costs_only_that_runs_history():
    story = Neighbours().trains(seconds=30)
    usual = story.state.runs[RUN].baseline
    story.state = replace(story.state, runs={**story.state.runs, ODD: replace(story.state.runs[RUN], path=ODD)})
    stored = json.loads(zlib.decompress(states.pack(story.state)))
    progress = stored["state"]["runs"][ODD]["progress"]
    for point in (progress["pace"]["last"], *progress["tracks"]["loss"]["recent"]):
        point[1] = int(ids(100).replace(",", ""))
    story.state = states.unpack(zlib.compress(json.dumps(stored).encode()))
    assert story.state.runs[RUN].baseline == usual
    assert f'tfwatchd_run_step{{run="{ODD}"}}' not in assert_all_is_served(story.trains(seconds=3))
    assert story.alerts == []
