"""Small valid inputs for each target to start from."""

import gzip
import json
import re

from tests.formats import test_tables, test_trainer_state, test_wandb
from tests.formats.tfevents import test_batches, test_contents
from tests.fuzz.targets import SEPARATOR
from tests.support import ras as simulated_ras
from tests.support.records import record, scalars
from tests.support.rig import REPOSITORY
from tests.support.story import Story
from tests.traces.test_made_traces import span, tf1
from tfwatchd import __version__
from tfwatchd.formats.tfevents import schema
from tfwatchd.formats.tfevents.events import Event
from tfwatchd.store import codec, recordings


def data(framed):
    return framed[12:-4]


def records():
    yield scalars(1, loss=1.0) + SEPARATOR + b"data" + SEPARATOR + bytes(40) + record(b"more")[:-2]


def events():
    tags = ["loss", "batch/fraction_of_8_full", "data_time", "tfwatchd/phase/x", "tfwatchd/input_wait_ratio"]
    for tag in tags:
        yield SEPARATOR.join(data(scalars(step, 1.8e9 + step**2, **{tag: 1 / step})) for step in range(1, 12))
    for name, values in test_batches.VALUES.items():
        if "image" not in name:
            made = (test_batches.Event(wall_time=n, step=n, summary={"value": values(n)}) for n in range(9))
            yield SEPARATOR.join(each.SerializeToString() for each in made)
    yield data(test_contents.graph(0)) + SEPARATOR + data(test_contents.trace(2))


def table():
    yield b"epoch,step,phase,loss,timestamp\r\n0,9,train,0.5,2027-01-15T09:00:00Z\r\n1,2,val,nan,1.8e12\r\n"
    yield b'Title\nepoch;time;"train/loss";lr/pg0\n1;2,5;NA;1\nepoch;loss\n2;1\n'
    for row in (
        {"current_steps": 1, "data": {"a": {"reward": "nan"}}, "elapsed_time": "1 day, 0:00:01"},
        {"step": 1, "lr": 1, "time": 1, "data_time": 1},
        {"step": 1, "time_us": 1.8e15, "log_type_name": "step_end"},
    ):
        yield test_tables.lines(row, row | {"step": 2}, {"epoch": 1}).encode()


def wandb():
    rows = [test_wandb.history(_step=1, loss=1), test_wandb.history(**{"train/global_step": 2, "a._type": "b"})]
    yield SEPARATOR.join([*rows, test_wandb.config(9), test_wandb.Record(exit={"code": 1}).SerializeToString(), b""])
    yield SEPARATOR.join([test_wandb.config(32_700), *rows, b"rest"])


def trainer_state():
    yield test_trainer_state.document([{"loss": 1, "epoch": 0.5, "step": 1}, {"eval_f1": {"a": 1}, "step": 2}])


def console():
    yield b"\r 10%|#  | 1/10 [00:01<00:09,  1.00it/s, loss=2]\r{'loss': '1.5', 'grad_norm': 'nan', 'epoch': '0.5'}\n"
    yield b"Epoch 1/2\n\x1b[1m3/9\x1b[0m \xe2\x94\x81 1s 5ms/step - loss: 0.5\x08\x08\rEpoch 2/2\n"
    yield b"step 120 | loss 2.31\niter=121, train_loss: nan\nEpoch [1][50/99] data_time: 0.1\n\x1b[2K\x1b[1A"


def graph():
    yield Event.FromString(data(test_contents.graph(0))).graph_def
    yield test_contents.Event.FromString(data(test_contents.trace(3))).tagged_run_metadata.run_metadata


def chrome():
    link = {"External id": 1}
    plane = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
    pytorch = [
        span("user_annotation", "ProfilerStep#1", 0, 99),
        span("user_annotation", "enumerate(DataLoader)", 0, 30),
        span("cpu_op", "aten::mm", 40, 9, **link),
        span("kernel", "nchwToNhwc<1>", 50, 9, thread=2, **link),
        span("gpu_memcpy", "Memcpy HtoD", 60, 30, thread=2, bytes=9),
        {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": 41, "args": {"Bytes": 8}},
    ]
    profiler = [
        plane,
        span("", "train", 0, 99, step_num=1),
        span("", "a/b:MatMul", 1, 9),
        span("", "Iterator::Map", 11, 9),
    ]
    ops = [("_SOURCE", "NoOp", 0, 1), ("a/b", "Transpose", 1, 9), ("c", "QueueDequeueV2", 9, 9)]
    plain = [{"ph": "B", "name": "a", "ts": 1}, {"ph": "E", "ts": 2}]
    for each in (pytorch, profiler, plain, tf1({"/gpu:0": ops, "/gpu:0/stream:all": ops[1:2], "/gpu:1": ops[:1]})):
        yield json.dumps(each).encode()


def xplane():
    space = schema.build(
        Space={1: "planes *Plane"},
        Plane={1: "id int64", 2: "name bytes", 3: "lines *Line", 4: "events *Entry", 5: "stats *Entry"},
        Line={2: "name bytes", 3: "timestamp int64", 4: "events *Event"},
        Event={1: "id int64", 2: "offset int64", 3: "duration int64", 4: "stats *Stat"},
        Stat={1: "id int64", 4: "number int64", 5: "text bytes"},
        Entry={1: "key int64", 2: "value Named"},
        Named={2: "name bytes"},
    )

    def entries(*names):
        return [{"key": key, "value": {"name": name}} for key, name in enumerate(names, 1)]

    stats = [[{"id": 1, "number": 1}], [{"id": 2, "text": b"a/b:Conv2D"}], [], [], [{"id": 3, "number": 64}]]
    events = [{"id": n + 1, "offset": n * 10**6, "duration": (9 - n) * 10**6, "stats": s} for n, s in enumerate(stats)]
    plane = {
        "lines": [{"name": b"Stream #1", "timestamp": 5, "events": events}],
        "events": entries(
            b"train", b"a/b:MatMul", b"IteratorGetNextOp::DoCompute", b"Iterator::Map", b"MemoryAllocation"
        ),
        "stats": entries(b"step_num", b"tf_op", b"requested_bytes"),
    }
    yield space(
        planes=[{"id": 1, "name": name, **plane} for name in (b"/host:CPU", b"/device:GPU:0")]
    ).SerializeToString()


def recording():
    story = Story(queue=1.0).trains(seconds=9)
    header = recordings.Header(recordings.FORMAT, __version__, "1", "", story.thresholds, story.state)
    yield "\n".join(map(codec.encode, (header, story.trains(seconds=3).snapshot.frame))).encode()
    yield b"\n".join(gzip.decompress((REPOSITORY / "tests/store/formats/recording-1.gz").read_bytes()).splitlines()[:3])


def config():
    for page in (REPOSITORY / "docs").glob("*.md"):
        yield from re.findall(rb"(?s)```toml\n(.*?)```", page.read_bytes())


def process():
    variables = b"RANK=1\0WORLD_SIZE=2\0MASTER_ADDR=a\0SLURM_JOB_ID=1\0SLURM_JOB_GPUS=0,1\0LOG_DIR=/a\0"
    cluster = b'TF_CONFIG={"cluster":{"worker":["a:1","b:1"]},"task":{"type":"worker","index":1}}'
    tables = b"1 1 0:1 / /sys/fs/cgroup rw - cgroup2 none rw\npswpin 1\nSwapTotal: 1\nanon 1\n"
    for parts in (
        (b"python", b"python\0-m\0train\0--out=/a", variables, b"0::/kubepods/a.service", tables),
        (b"a) b", b"ValueError: token=a", cluster, b"events.out.tfevents.1.host.1.0.v2", b"some avg=1 total=1"),
    ):
        yield SEPARATOR.join(parts)


def request():
    for path in (
        b"/metrics",
        b"/",
        b"/api/v1/incidents?limit=1&before=a",
        b"/api/v1/incidents?id=a",
        b"/api/v1/history?key=a&points=1",
    ):
        headers = b"Host: localhost:1\r\nAuthorization: Bearer a\r\nAccept-Encoding: gzip\r\n"
        yield b"GET %s HTTP/1.1\r\n%sAccept: application/openmetrics-text;version=1.0.0" % (path, headers)


def ras():
    ranks = simulated_ras.rank(1, AllReduce=2), simulated_ras.rank(2, AllReduce=1)
    for members in (ranks, (*ranks, simulated_ras.missing(3))):
        yield b"OK\nOK\n" + simulated_ras.document([simulated_ras.communicator(*members)])
