"""Traces of TF1 sessions with planted faults, and what TensorFlow's own tools say of them. Runs on 1.15 and on 2."""

import json
import os
import sys
import time

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.client import timeline

STEPS = 4


def slow_op():
    x = tf.tanh(tf.random.normal([500, 500]))
    with tf.name_scope("head"):
        return tf.reduce_sum(tf.linalg.inv(x + 40 * tf.eye(500), name="planted")), None


def transpose():
    x = tf.Variable(tf.ones([8, 256, 256, 32]))
    return tf.transpose(x, [0, 3, 1, 2], name="to_nchw").op, None


def empty_queue():
    def load():
        time.sleep(0.15)
        return np.ones(4, np.float32)

    record = tf.reshape(tf.py_func(load, [], tf.float32), [4])
    return tf.reduce_sum(tf.train.batch([record], 2, capacity=4, name="starved")), None


def fed():
    images = tf.placeholder(tf.float32, [64, 128, 128], name="images")
    return tf.reduce_sum(tf.tanh(images)), {images: np.ones([64, 128, 128], np.float32)}


def trace(folder, build):
    with tf.Graph().as_default() as graph:
        fetch, feed = build()
        with tf.train.MonitoredSession() as session:
            writer = tf.summary.FileWriter(folder, graph)
            for step in range(STEPS):
                metadata, options = tf.RunMetadata(), tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)
                session.run(fetch, feed, options, metadata)
                writer.add_run_metadata(metadata, f"step{step:03}")
            writer.close()
    with open(f"{folder}.timeline.json", "w") as file:
        file.write(timeline.Timeline(metadata.step_stats).generate_chrome_trace_format(show_memory=True))
    options = tf.profiler.ProfileOptionBuilder().select(["micros"]).with_empty_output().account_displayed_op_only(True)
    nodes, micros = [tf.profiler.profile(graph, metadata, cmd="scope", options=options.build())], {}
    for node in nodes:
        nodes += node.children
        micros[node.name] = node.exec_micros
    ran = [node for device in metadata.step_stats.dev_stats for node in device.node_stats]
    after_kernel = {node.node_name: node.all_end_rel_micros - node.op_end_rel_micros for node in ran}
    with open(f"{folder}.tfprof", "w") as file:
        json.dump([micros, after_kernel], file)


if __name__ == "__main__":
    tf.disable_eager_execution()
    for each in (slow_op, transpose, empty_queue, fed):
        trace(os.path.join(sys.argv[1], each.__name__), each)
