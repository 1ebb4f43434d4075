"""Traces made by hand: for GPUs, which CI lacks, and for files that are wrong."""

import gzip
import io
import itertools
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import advice, profile, tfwatchd
from tests.support.records import append, scalars
from tfwatchd.offline.traces import files, json_stream, timeline


def tf1(devices):
    """A timeline.json. Each device has ops as (name, type, start, length)."""
    events = []
    for pid, (device, ops) in enumerate(devices.items()):
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{device} Compute"}})
        for name, kind, start, length in ops:
            arguments = {"name": name, "op": kind}
            events.append(
                {"ph": "X", "cat": "Op", "name": kind, "pid": pid, "ts": start, "dur": length, "args": arguments}
            )
    return {"traceEvents": events}


def span(category, name, start, length, thread=1, **arguments):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start,
        "dur": length,
        "args": arguments,
    }


@pytest.fixture
def save(tmp_path):
    def save(content, name="trace.json"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return tmp_path / name

    return save


def test_a_kernel_counts_once_and_in_place_of_its_launch(save):
    kernels = [("conv", "Conv2D", 100, 600), ("dense", "MatMul", 400, 500)]
    trace = {
        "/job:localhost/replica:0/task:0/device:GPU:0": [("conv", "Conv2D", 0, 20), ("dense", "MatMul", 20, 10)],
        "/device:GPU:0/stream:all": kernels,
        "/device:GPU:0/stream:14": kernels[:1],
        "/device:GPU:0/stream:15": kernels[1:],
        "/job:localhost/replica:0/task:0/device:GPU:1": [("_SOURCE", "NoOp", 0, 1)],
    }
    found = profile(save(tf1(trace)))

    assert [(op["name"], op["seconds"]) for op in found["ops"]] == [("conv", 600e-6), ("dense", 500e-6)]
    assert [(each["device"], each["busy_seconds"]) for each in found["devices"]] == [("GPU:0", 800e-6), ("GPU:1", 0)]
    assert "GPU:0 does 100% of the work, and GPU:1 almost none" in advice(found)["one_device"]


def test_a_wait_while_the_gpu_still_works_costs_nothing(save):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 1000),
        span("cpu_op", "aten::mm", 0, 50, **{"External id": 7}),
        span("kernel", "sgemm<64>", 50, 550, thread=9, device=0, **{"External id": 7}),
        span("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 100, 700),
        span("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 800, 200, thread=9, device=0, bytes=4096),
    ]
    found = profile(save({"traceEvents": events}))

    assert found["input_wait_ratio"] == pytest.approx(0.2)
    assert [(op["device"], op["seconds"]) for op in found["ops"] if op["name"] == "aten::mm"] == [("GPU:0", 550e-6)]
    assert "200 us (20% of a step), mainly Memcpy HtoD" in advice(found)["copies"]


def test_a_function_call_does_not_hide_its_own_ops(save):
    ops = [("call", "StatefulPartitionedCall", 0, 100), ("dense/MatMul", "MatMul", 10, 80)]

    assert [op["name"] for op in profile(save(tf1({"/cpu:0": ops})))["ops"]] == ["dense/MatMul"]


def test_slow_first_steps_are_left_out(save):
    starts = [0, 9000, 12000, 13000, 14000, 15000, 16000]
    steps = [(start, end - start) for start, end in itertools.pairwise(starts)]
    events = [span("user_annotation", f"ProfilerStep#{n}", *step) for n, step in enumerate(steps)]
    found = profile(save(events + [span("cpu_op", "aten::mm", start, length / 2) for start, length in steps]))

    assert (found["warm_up_steps"], found["steps"], found["ops"][0]["seconds"]) == (2, [2, 3, 4, 5], 500e-6)


def test_names_stay_text_and_the_export_nests(save, tmp_path):
    name = "\x1b[2J<b>\n"
    path = save(tf1({"/cpu:0": [(name, "Add", 0, 100), ("b", "Add", 50, 90), ("c", "Add", float("nan"), 1)]}))
    status, out, _ = tfwatchd("profile", path, "--chrome-trace", tmp_path / "out.json")

    assert status == 0 and "\x1b" not in out and "The slowest op is \\x1b[2J<b>\\n (Add)" in out
    spans = [each for each in json.loads((tmp_path / "out.json").read_text())["traceEvents"] if each.get("cat")]
    assert len({each["tid"] for each in spans}) == len(spans) == 2
    assert "would overwrite" in tfwatchd("profile", path, "--chrome-trace", path)[2]
    assert "would overwrite" in tfwatchd("profile", tmp_path, "--chrome-trace", path)[2]


GOOD = json.dumps(tf1({"/cpu:0": [("a", "Add", 0, 100)]})).encode()


@pytest.mark.parametrize(
    "content",
    [b"\xef\xbb\xbf" + GOOD, GOOD.decode().encode("utf-16"), GOOD.replace(b", ", b",\r\n"), GOOD[16:-2] + b",\n"],
    ids=["bom", "utf-16", "crlf", "open list"],
)
def test_a_trace_opens_however_it_was_saved(save, content):
    assert profile(save(content))["ops"][0]["name"] == "a"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n", "is neither a trace nor a model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"model": "resnet"}', "is JSON, but not a trace"),
        (GOOD[:-30], "is cut off or damaged"),
        (gzip.compress(GOOD)[:-20], "is cut off or damaged"),
        (b"[" * 100_000, "is cut off or damaged"),
        (b'{"traceEvents": [1, null, {"ph": "X"}]}', "holds no trace"),
        (scalars(1, loss=1.0), "holds no trace; record one with"),
        (scalars(1, loss=1.0)[:-3], "is a log that is cut off or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_gets_one_line(save, content, words):
    status, out, errors = tfwatchd("profile", save(content))

    assert (status, out, errors.count("\n")) == (1, "", 1) and words in errors


def test_an_oversized_file_is_refused(save, monkeypatch):
    os.truncate(huge := save(GOOD, "huge.json"), files.MAX_FILE_BYTES + 1)
    assert "is too large" in tfwatchd("profile", huge)[2]
    monkeypatch.setattr(timeline, "MAX_SPANS", 2)
    assert "over 2 events" in tfwatchd("profile", save([span("cpu_op", "a", 0, 1)] * 3))[2]


def test_wrong_paths_and_flags_are_named(save, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    append(tmp_path / "logs", scalars(1, loss=1.0))
    for arguments, words in {
        (tmp_path / "absent",): "No such file",
        (tmp_path / "pipe",): "neither a folder nor a plain file",
        (tmp_path / "logs",): "there is no trace under",
        (save(GOOD), "--step", 5): "has no step 5: its steps go from 0 to 0",
        (save(GOOD), "--runs", 5): "--runs is for models",
        (save(GOOD), "--against", save(b"x", "model.tflite")): "cannot compare a trace with a model",
    }.items():
        assert words in tfwatchd("profile", *arguments)[2]


_VALUES = st.recursive(
    st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(st.lists(_VALUES, max_size=6), _VALUES, st.integers(1, 40))
def test_the_stream_gives_the_same_events_in_chunks_of_any_size(events, other, chunk):
    text = json.dumps({"before": other, "traceEvents": events, "after": other})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "CHUNK_CHARACTERS", chunk)
        assert list(json_stream.events(io.StringIO(text).read)) == events


def step(number, start, length):
    return span("user_annotation", f"ProfilerStep#{number}", start, length)


def on_gpu(name, start, length, category="kernel", **arguments):
    return span(category, name, start, length, thread=9, device=0, **arguments)


@pytest.mark.parametrize("count", [1, 4])
def test_the_empty_step_that_pytorch_ends_with_is_no_step(save, count):
    events = [each for n in range(count) for each in (step(n, n * 900, 900), span("cpu_op", "mm", n * 900, 600))]
    found = profile(save([*events, step(count, count * 900, 50)]))

    assert (found["steps"], found["step_seconds"], found["ops"][0]["seconds"]) == ([*range(count)], 900e-6, 600e-6)


def test_kernels_that_run_on_into_the_empty_step_still_count(save):
    events = [step(1, 0, 100), span("cpu_op", "mm", 0, 50), step(2, 100, 900), on_gpu("gemm", 200, 700)]
    found = profile(save(events))

    assert (found["steps"], found["step_seconds"], found["ops"][0]["seconds"]) == ([1], 900e-6, 700e-6)


@pytest.mark.parametrize(
    ("category", "words"),
    [
        ("python_function", "The largest part is augment, with 80 ms."),
        ("user_annotation", "The largest part is augment, with 80 ms."),
        ("not recorded", "Record with with_stack=True"),
    ],
)
def test_the_time_outside_any_op_is_told_and_named(save, category, words):
    events = [step(1, 0, 105_000), span(category, "augment", 0, 85_000), span("cpu_op", "mm", 80_000, 25_000)]
    if category == "python_function":
        events += [span(category, "main", 0, 105_000), span(category, "<built-in function sleep>", 0, 79_000)]
        events += [span(category, "another thread's wait", 0, 105_000, thread=2)]

    assert f"80 ms (76% of a step) is outside any op. {words}" in tfwatchd("profile", save(events))[1]


@pytest.mark.parametrize(
    ("copy", "remedy"),
    [
        ("HtoD (Pageable -> Device)", "Pin the"),
        ("HtoD (Pinned -> Device)", "Send smaller types"),
        ("DtoH (Device -> Pageable)", "Fetch results"),
    ],
)
def test_only_batches_that_are_not_pinned_get_the_advice_to_pin(save, copy, remedy):
    found = profile(save([step(1, 0, 1000), on_gpu(f"Memcpy {copy}", 0, 500, "gpu_memcpy")]))

    assert f"{copy}. {remedy}" in advice(found)["copies"]


@pytest.mark.parametrize(("kernel_start", "kernel_micros", "names"), [(990, 10, ["runtime_call"]), (10, 990, [])])
def test_a_runtime_call_is_blamed_only_while_no_gpu_works(save, kernel_start, kernel_micros, names):
    events = [span("cpu_op", "aten::empty", 0, 990), span("cuda_runtime", "cudaMalloc", 10, 970)]
    found = profile(save([*events, on_gpu("gemm", kernel_start, kernel_micros)]))

    assert (list(advice(found)), found["outside_ops_seconds"]) == (names, 0)
    assert [op["seconds"] for op in found["ops"] if op["name"] == "aten::empty"] == [20e-6]
    assert [(each["name"], each["seconds"]) for each in found["runtime_calls"]] == [("cudaMalloc", 970e-6)] * len(names)


def test_a_kernel_belongs_to_the_op_around_its_runtime_call(save):
    events = [
        span("cpu_op", "aten::view", 0, 5, **{"External id": 7}),
        span("cpu_op", "aten::mm", 10, 50, **{"External id": 2}),
        span("cuda_runtime", "cudaLaunchKernel", 20, 10, **{"External id": 7}),
        on_gpu("gemm", 30, 500, **{"External id": 7}),
    ]

    assert [(op["name"], op["device"]) for op in profile(save(events))["ops"]] == [
        ("aten::mm", "GPU:0"),
        ("aten::view", "CPU"),
    ]


@pytest.mark.parametrize("shared", ["", "cute::tuple<int>, " * 60], ids=["short", "long"])
def test_kernels_that_differ_in_their_template_arguments_have_a_row_each(save, shared):
    names = [f"void cutlass::Kernel<{shared}{kind}>(Params)" for kind in ("gemm", "conv", "gemm")]
    found = profile(save([on_gpu(name, 100 * at, 100) for at, name in enumerate(names)]))

    assert [op["calls"] for op in found["ops"]] == [2, 1]


@pytest.mark.parametrize(
    ("name", "module", "framework"),
    [("dot", "jit_step", "JAX"), ("a:MatMul", "", "TensorFlow"), ("dot", "main", "XLA")],
)
def test_a_profile_is_named_for_the_framework_that_it_shows(save, name, module, framework):
    plane = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "/host:CPU"}}
    path = save([plane, span(None, name, 0, 100, hlo_op="dot", hlo_module=module)])

    assert f"({framework} profile)" in tfwatchd("profile", path)[1]


@pytest.mark.parametrize("length", [None, "n/a", float("nan")])
def test_an_event_that_is_skipped_is_counted(save, length):
    path = save([span("cpu_op", "mm", 0, 100), step(1, 0, length), span("cpu_op", "add", 100, length)])

    assert "Skipped 2 events" in tfwatchd("profile", path)[1]
