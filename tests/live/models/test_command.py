"""`tfwatchd profile` on models."""

import pytest

from tests.support.commands import advice, profile, tfwatchd

pytestmark = pytest.mark.usefixtures("warm")


def test_a_planted_op_comes_first_after_a_word_on_trust(models):
    status, out, errors = tfwatchd("profile", models / "slow.pb", "--runs", 3)

    assert status == 0 and "can run any code" in errors
    assert "Latency over 3 runs" in out and "The slowest op is planted (MatrixInverse)" in out


def test_transposes_and_training_nodes_get_advice(models):
    assert "the slowest is to_nchw" in advice(profile(models / "transpose.pb", "--runs", 3))["transposes"]
    assert "1 CheckNumerics" in advice(profile(models / "training.pb", "--runs", 3))["training_nodes"]
    assert "training_nodes" not in advice(profile(models / "frozen.pb", "--runs", 3))


def test_a_quantized_model_is_compared_by_type_size_and_outputs(models):
    arguments = models / "saved_model", "--against", models / "quantized.tflite", "--runs", 3
    found = profile(*arguments)

    assert found["changes"]["size_ratio"] == found["against"]["bytes"] / found["bytes"] < 0.5
    rows = {row["type"]: row for row in found["changes"]["types"]}
    assert (rows["CONV_2D"]["count"], rows["CONV_2D"]["other_count"], rows["CONV_2D"]["other_seconds"]) == (0, 1, None)
    assert 0 < found["changes"]["outputs"][0]["max_abs_difference"] < 0.1
    assert "the top class is the same for" in tfwatchd("profile", *arguments)[1]


def test_a_checkpoint_is_found_by_its_folder_or_its_prefix(models):
    for path in (models / "queue", models / "queue/model.ckpt-7"):
        assert profile(path, "--runs", 3)["parameters"] == 83
