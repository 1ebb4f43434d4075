"""Two models get the same inputs, and their outputs are told apart."""

import pytest

from tfwatchd.offline.models.parent import measure, requests

pytestmark = pytest.mark.usefixtures("warm")


def compared(models, name, other, **asked):
    (first, second), entries = measure(requests([str(models / name), str(models / other)], runs=1, **asked))
    assert (first.document["path"], second.document["path"]) == (str(models / name), str(models / other))
    return entries


@pytest.mark.parametrize(
    ("name", "other", "outputs"), [("classifier.keras", "frozen.pb", []), ("queue", "queue.pb", ["logits"])]
)
def test_a_frozen_copy_agrees_with_its_source(models, name, other, outputs):
    (entry,) = compared(models, name, other, outputs=outputs, inputs=["batch=4,6"] * len(outputs))

    assert entry["max_relative_difference"] < 1e-5
    assert entry["top1_agreement_ratio"] == 1


@pytest.mark.parametrize("inputs", [[], ["image=3,8,8,3"]])
def test_a_quantized_copy_differs_a_little(models, inputs):
    (entry,) = compared(models, "classifier.keras", "quantized.tflite", inputs=inputs)

    assert (entry["name"], entry["other_name"]) == ("scores", "output_0")
    assert 1e-4 < entry["max_abs_difference"] < 0.1
    assert entry["top1_agreement_ratio"] > 0.7


def test_other_weights_differ_a_lot(models):
    (entry,) = compared(models, "queue", "iterator", outputs=["logits"])

    assert entry["max_relative_difference"] > 0.3


@pytest.mark.parametrize(
    ("other", "problem"), [("open.pbtxt", "One of the models gives NaN."), ("nan.pb", "Both models give NaN.")]
)
def test_nan_does_not_hide(models, other, problem):
    entries = compared(models, "nan.pb", other, inputs=["x=1,5,3"])

    assert entries == [{"name": "y", "other_name": "y", "problem": problem}]


def test_unrelated_models_are_measured_but_not_compared(models):
    (entry,) = compared(models, "frozen.pb", "iterator")

    assert "inputs do not match" in entry["problem"]


def test_agreement_on_a_constant_output_comes_with_a_warning(models):
    (first, _), (entry,) = measure(requests([str(models / "constant.pb")] * 2, runs=1))

    assert entry["max_relative_difference"] == 0
    assert "agreement on it says little" in first.document["notes"][-1]
