"""Each kind of model is loaded, run and counted."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.config_pb2 import RunMetadata

from tfwatchd.offline.models.files import kind_of
from tfwatchd.offline.models.parent import measure, requests

pytestmark = pytest.mark.usefixtures("warm")


def described(path, **asked):
    return measure(requests([str(path)], runs=3, **asked)).models[0].document


def ends(document):
    return [{each["name"]: each["shape"] for each in document[side]} for side in ("inputs", "outputs")]


def label_of(node):
    """On CPUs that suit it, TensorFlow runs oneDNN's version of an op."""
    return node.timeline_label.replace("_Mkl", "")


def traced(metadata):
    return [node for device in metadata.step_stats.dev_stats for node in device.node_stats]


@pytest.mark.parametrize(
    ("name", "kind", "output", "op"),
    [
        ("classifier.keras", "keras", "scores", "Conv2D"),
        ("classifier.h5", "keras", "scores", "Conv2D"),
        ("saved_model", "saved_model", "output_0", "Conv2D"),
        ("saved_model/saved_model.pb", "saved_model", "output_0", "Conv2D"),
        ("frozen.pb", "frozen_graph", "Identity", "Conv2D"),
        ("quantized.tflite", "tflite", "output_0", "CONV_2D"),
    ],
)
def test_every_format_of_one_model_has_the_same_parameters_and_ends(models, name, kind, output, op):
    (measured,) = measure(requests([str(models / name)], runs=7)).models

    document = measured.document
    assert (document["kind"], document["parameters"], document["runs"]) == (kind, 1562, 7)
    assert ends(document) == [{"image": [1, 8, 8, 3]}, {output: [1, 10]}]
    assert (document["op_counts"][op], document["training_nodes"]) == (1, {})
    assert list(document["latency_seconds"].values()) == sorted(document["latency_seconds"].values())
    assert bool(measured.traces) == (kind != "tflite")
    for trace in measured.traces:
        assert any(" = Softmax(" in label_of(node) for node in traced(RunMetadata.FromString(trace)))


def test_a_checkpoint_is_fed_past_its_queue_and_stops_before_its_loss(models):
    document = described(models / "queue")

    assert ends(document) == [{"batch": [4, 6], "keep_prob": []}, {"probabilities": [4, 3]}]
    assert document["parameters"] == 83
    assert document["bytes"] == sum(file.stat().st_size for file in (models / "queue").glob("model.ckpt-7.*"))
    assert document["training_nodes"]["ResourceApplyAdam"] == 4
    assert {"gradients", "SaveV2", "ScalarSummary", "RandomShuffleQueueV2"} < set(document["training_nodes"])
    assert "keep_prob was set to 1.0, as for inference." in document["notes"]


def test_a_loss_and_a_keep_prob_need_no_telling_names(models):
    document = described(models / "iterator")

    assert ends(document) == [{"IteratorGetNext": [1, 6], "Placeholder": []}, {"logits": [1, 3]}]
    assert "Placeholder was set to 1.0, as for inference." in document["notes"]


def test_a_graph_is_cut_at_inner_tensors(models):
    document = described(models / "queue", inputs=["hidden:0=4x8"], outputs=["logits"])

    assert ends(document) == [{"hidden": [4, 8], "keep_prob": []}, {"logits": [4, 3]}]
    assert document["parameters"] == 8 * 3 + 3


def test_a_checkpoint_goes_by_any_of_its_names_and_survives_a_move(models, tmp_path):
    moved = shutil.copytree(models / "queue", tmp_path / "moved [1]")
    (moved / "checkpoint").write_text('model_checkpoint_path: "/gone/model.ckpt-7"\n')
    (moved / "host.xplane.pb").touch()

    assert {kind_of(f"{moved}/model.ckpt-7{end}") for end in ("", ".meta", ".index")} == {"checkpoint"}
    assert {kind_of(str(path)) for path in (tmp_path, moved / "host.xplane.pb", moved / "absent.pb")} == {None}
    assert described(moved)["parameters"] == 83


def test_training_nodes_left_in_a_frozen_graph_are_counted(models):
    assert described(models / "training.pb")["training_nodes"] == {
        "CheckNumerics": 1,
        "FusedBatchNormV3 (is_training)": 1,
        "RandomUniform (dropout)": 1,
    }


def test_tokens_are_rows_of_the_embedding_and_inputs_share_a_batch_size(models):
    document = described(models / "embedding.keras", inputs=["tokens=2,500"])

    assert ends(document) == [{"tokens": [2, 500], "extra": [2, 2]}, {"topic": [2, 3]}]


def test_strings_are_words_for_a_table_and_a_picture_for_a_decoder(models):
    assert ends(described(models / "table")) == [{"text": [1]}, {"ids": [1]}]
    assert ends(described(models / "jpeg.pb")) == [{"x": []}, {"y": [224, 224, 3]}]


@pytest.mark.parametrize(("name", "label"), [("slow.pb", "planted = MatrixInverse("), ("transpose.pb", "= Transpose(")])
def test_a_planted_op_is_in_the_trace(models, name, label):
    trace = RunMetadata.FromString(measure(requests([str(models / name)], runs=1)).models[0].traces[0])

    assert any(label in label_of(node) and node.all_end_rel_micros for node in traced(trace))


@pytest.mark.parametrize("name", ["frozen.pb", "saved_model"])
def test_tensorboard_finds_the_graph_and_a_trace_of_its_nodes(models, tmp_path, name):
    described(models / name, logdir=str(tmp_path / "logs"))

    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    (softmax,) = (node.name for node in events.Graph().node if node.op in ("Softmax", "_MklSoftmax"))
    assert softmax in [node.node_name for node in traced(events.RunMetadata("inference_1"))]
