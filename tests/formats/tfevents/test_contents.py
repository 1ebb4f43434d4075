"""Logged graphs and traces, made by hand."""

from collections import Counter

import pytest

from tests.support.messages import Event, GraphDef, RunMetadata
from tests.support.records import append, record, scalars
from tests.support.waiting import wait_for
from tfwatchd.core.frame import QueueFacts, SlowestOp
from tfwatchd.formats.format import Options
from tfwatchd.formats.tail import Tail
from tfwatchd.formats.tfevents import contents

QUEUES = (QueueFacts("names", 0, 0, None, ()), QueueFacts("shuffle", 900, 500, 4 * 32 * 32, ("names",)))


def graph(constant_bytes):
    made = GraphDef()
    made.node.add(name="weights", op="Const").attr.add(key="value").value.tensor.tensor_content = bytes(constant_bytes)
    made.node.add(name="names", op="FIFOQueueV2").attr.add(key="capacity", value={"i": -1})
    made.node.add(name="name", op="QueueDequeueV2", input=["names"])
    made.node.add(name="decode", op="DecodeRaw", input=["name:0"])
    shuffle = made.node.add(name="shuffle", op="RandomShuffleQueueV2").attr
    shuffle.add(key="capacity", value={"i": 900})
    shuffle.add(key="min_after_dequeue", value={"i": 500})
    shuffle.add(key="component_types", value={"list": {"type": [1]}})
    shuffle.add(key="shapes", value={"list": {"shape": [{"dim": [{"size": 32}] * 2}]}})
    made.node.add(name="put", op="QueueEnqueueV2", input=["shuffle", "decode"])
    return record(Event(wall_time=1, graph_def=made.SerializeToString()).SerializeToString())


def trace(ops):
    made = RunMetadata()
    nodes = made.step_stats.dev_stats.add(device="/job:localhost/replica:0/task:0/device:CPU:0").node_stats
    for at in range(ops):
        nodes.add(node_name=f"op{at}", all_start_micros=at, all_end_rel_micros=1, timeline_label=f"op{at} = Add()")
    nodes.add(node_name="slow", all_start_micros=5000, all_end_rel_micros=5000, timeline_label="slow = MatMul(a, b)")
    tagged = {"tag": "step_7", "run_metadata": made.SerializeToString()}
    return record(Event(wall_time=2, step=7, tagged_run_metadata=tagged).SerializeToString())


def follow(tmp_path, *records):
    counts = Counter()
    return Tail(append(tmp_path, *records), "", Options(counts)), counts


@pytest.mark.parametrize(("constant_bytes", "ops"), [(0, 1), (40 << 20, 3000)], ids=["in the loop", "in a child"])
def test_the_queues_and_the_slowest_op_are_learned(tmp_path, constant_bytes, ops):
    tail, counts = follow(tmp_path, graph(constant_bytes), scalars(6, loss=1), trace(ops), scalars(7, loss=1))

    assert tail.poll(has_writer=True)[0].points[-1].step == 7
    wait_for(lambda: not tail.poll(has_writer=True) and tail.reader.queues and tail.reader.slowest_op, 60, str)
    assert tail.reader.queues == QUEUES
    assert tail.reader.slowest_op == SlowestOp("slow", "MatMul", 0.005, 0.01, 7)
    assert not counts["graphs_and_traces"] and not counts["oversized_records"]


def test_an_old_runs_graph_is_not_parsed_and_an_oversized_one_is_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(contents, "MAX_BYTES", 1 << 16)
    tail, counts = follow(tmp_path, graph(1 << 17), scalars(1, loss=1))

    tail.poll()
    assert not counts["graphs_and_traces"]
    tail.poll(has_writer=True)
    assert (counts["graphs_and_traces"], tail.reader.queues) == (1, ())
