"""A bad file or flag gets one line."""

import os
import shutil

import pytest

from tfwatchd.core.errors import BadSettings, Failed
from tfwatchd.offline.models.parent import measure, requests

pytestmark = pytest.mark.usefixtures("warm")


def line(path, kind=Failed, **asked):
    with pytest.raises(Failed) as caught:
        measure(requests([str(path)], runs=1, **asked))
    assert caught.type is kind
    assert "\n" not in str(caught.value) and "\\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "file",
    [
        "frozen.pb",
        "open.pbtxt",
        "classifier.keras",
        "classifier.h5",
        "quantized.tflite",
        "saved_model/saved_model.pb",
        "saved_model/variables/variables.data-00000-of-00001",
        "queue/model.ckpt-7.meta",
        "queue/model.ckpt-7.index",
        "queue/model.ckpt-7.data-00000-of-00001",
    ],
)
def test_a_cut_off_file_is_named(models, tmp_path, file):
    name = file.partition("/")[0]
    (shutil.copytree if "/" in file else shutil.copy)(models / name, tmp_path / name)
    os.truncate(tmp_path / file, (tmp_path / file).stat().st_size // 10)

    message = line(tmp_path / name)

    assert str(tmp_path / name) in message
    assert "cut off" in message


def test_wrong_empty_and_oversized_files(models, tmp_path):
    path = tmp_path / "model.pb"
    assert "No such file" in line(path)
    path.touch()
    assert "is empty" in line(path)
    shutil.copy(models / "saved_model/saved_model.pb", path)
    assert "of another kind" in line(path)
    os.truncate(path, 3 << 30)
    assert "is 3.0 GiB, over the 2 GiB" in line(path)
    assert "is not a model" in line(tmp_path)
    assert "is not frozen" in line(models / "queue/graph.pbtxt")


def test_a_checkpoint_without_its_data(models, tmp_path):
    shutil.copytree(models / "queue", tmp_path / "queue", ignore=shutil.ignore_patterns("*.data-*"))

    message = line(tmp_path / "queue")

    assert "model.ckpt-7.data-00000-of-00001" in message and "a file is missing" in message


def test_code_that_we_lack_or_will_not_run(models, tmp_path):
    (tmp_path / "custom.pbtxt").write_text((models / "open.pbtxt").read_text().replace('op: "Sqrt"', 'op: "Ours"'))

    assert "needs the custom op Ours" in line(tmp_path / "custom.pbtxt")
    assert "needs the custom code of 'Doubler'" in line(models / "custom.keras")
    assert "safe mode refuses" in line(models / "lambda.keras")


def test_an_open_shape_names_the_flag(models):
    assert "pass --input x=1,?,3" in line(models / "open.pbtxt")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"inputs": ["image"]}, "is not NAME=SHAPE"),
        ({"inputs": ["image=-1,8,8,3"]}, "is not NAME=SHAPE"),
        ({"inputs": ["imag=1,8,8,3"]}, "whose inputs are image; did you mean 'image'?"),
        ({"inputs": ["image=1,9,9,3"]}, "which takes ?,8,8,3"),
        ({"inputs": ["image="]}, "which takes ?,8,8,3"),
        ({"inputs": ["image=99999999999,8,8,3"]}, "over the limit of 1.0 GiB"),
        ({"inputs": ["image:4=1"]}, "does not lead to Identity"),
        ({"outputs": ["nothing"]}, "whose outputs are Identity"),
        ({"outputs": ["Identity:3"]}, "is not a tensor"),
    ],
)
def test_a_wrong_flag(models, asked, words):
    assert words in line(models / "frozen.pb", BadSettings, **asked)


def test_a_logdir_that_is_a_file(models):
    assert "pass another --logdir" in line(models / "frozen.pb", logdir=str(models / "frozen.pb"))
