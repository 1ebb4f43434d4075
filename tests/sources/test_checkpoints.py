import os

import pytest

from tfwatchd.core import saves
from tfwatchd.sources.runs import checkpoints


@pytest.mark.parametrize(
    ("run", "files", "newest", "size_bytes"),
    [
        (
            "m",
            ["m/checkpoint", "m/model.ckpt-9.index", "m/model.ckpt-9.data-00000-of-00001"],
            "m/model.ckpt-9.data",
            66,
        ),
        ("v0", ["v0/checkpoints/epoch=1-step=8.ckpt"], "v0/checkpoints/epoch=1-step=8.ckpt", 34),
        ("o/runs/a", ["o/checkpoint-500/model.safetensors", "o/other.pt"], "o/checkpoint-500", 34),
        ("e/tensorboard", ["e/model_7.pth", "e/model_8.pth.tmp", "e/notes.txt"], "e/model_7.pth", 13),
    ],
    ids=["tensorflow", "lightning", "hugging face", "beside the log folder"],
)
def test_the_files_of_a_save_are_found_and_count_as_one(tmp_path, run, files, newest, size_bytes):
    (tmp_path / run).mkdir(parents=True)
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (save,) = saves.merge((), tuple(checkpoints.beside(str(tmp_path / run))))
    assert os.path.relpath(save.path, tmp_path).startswith(newest)
    assert save.size_bytes == size_bytes
