import os

import pytest

from tfwatchd.core.history import saves
from tfwatchd.formats.tfevents import names
from tfwatchd.sources.runs import checkpoints

BEGAN = 1_700_000_000
NEMO = "gpt--val_loss=1.25-step=100-consumed_samples=800.0"


def write(top, name, seconds=500):
    path = top / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(name)
    os.utime(path, (BEGAN + seconds,) * 2)
    return str(path)


def logs(top, run, began=0, ended=1000):
    return write(top, f"{run}/events.out.tfevents.{BEGAN + began}.host.7.0", ended)


def beside(top, run):
    return [os.path.relpath(each.path, top) for each in checkpoints.beside(str(top / run))]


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
        write(tmp_path, name)
    (save,) = saves.merge((), tuple(checkpoints.beside(str(tmp_path / run))))
    assert os.path.relpath(save.path, tmp_path).startswith(newest)
    assert save.size_bytes == size_bytes


LAYOUTS = {
    "ultralytics": ("runs/detect/train", "runs/detect/train/weights/last.pt", ""),
    "torchtitan": ("outputs/tb/20250101-1200", "outputs/checkpoint/step-500", "/__0_0.distcp"),
    "mmengine": ("work/20250101_120000/vis_data", "work/epoch_3.pth", ""),
    "orbax": ("run/tensorboard/run", "run/checkpoints/500", "/items/ocdbt.process_0/d/a1"),
    "verl": ("tensorboard_log/p/e", "checkpoints/p/e/global_step_5", "/actor/model_rank_0.pt"),
    "deepspeed": ("out/name", "out/global_step500", "/mp_rank_00_model_states.pt"),
    "accelerate": ("out/name", "out/checkpoints/checkpoint_0", "/optimizer.bin"),
    "stable-baselines3": ("logs/PPO_1", "logs/rl_model_1000_steps.zip", ""),
    "nemo": ("exp", f"exp/checkpoints/{NEMO}", "/weights/__0_0.distcp"),
    "nemo, in the run": ("exp", f"exp/{NEMO}-last", "/weights/__0_0.distcp"),
}


@pytest.mark.parametrize(("run", "checkpoint", "inside"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_is_found_with_its_size(tmp_path, run, checkpoint, inside):
    assert names.run_of(logs(tmp_path, run), str(tmp_path)) == (str(tmp_path / run), "")
    write(tmp_path, checkpoint + inside)
    (found,) = checkpoints.beside(str(tmp_path / run))
    assert found[:3] == (BEGAN + 500, str(tmp_path / checkpoint), len(checkpoint + inside))


def test_the_folder_of_a_table_is_a_run_too(tmp_path):
    write(tmp_path, "work/stamp/vis_data/scalars.json", 1000)
    os.utime(tmp_path / "work/stamp/vis_data", (BEGAN, BEGAN))
    write(tmp_path, "work/epoch_9.pth", -100)
    write(tmp_path, "work/epoch_1.pth")
    assert beside(tmp_path, "work/stamp/vis_data") == ["work/epoch_1.pth"]


@pytest.mark.parametrize("name", ["attempt_2.pt", "temporal_unet.ckpt", "model_temp0.7.pt", "model.part1.pt"])
def test_a_name_that_only_looks_temporary_counts(tmp_path, name):
    write(tmp_path, f"run/{name}")
    assert beside(tmp_path, "run") == [f"run/{name}"]


@pytest.mark.parametrize(
    "name",
    [
        *("model.pt.tmp", "model.pt.part", ".model.pt.Xa9", "tmpk3x_a.pt", "ckpt-1_temp/part-0.index"),
        *("tmp-checkpoint-5/model.safetensors", "checkpoints/5.orbax-checkpoint-tmp-1/d"),
        *("step_100.png", "model.pt.json", "epoch_3/sample.png", "data.zip", "500/data", "step_2/metrics.csv"),
    ],
)
def test_unfinished_files_and_look_alikes_do_not_count(tmp_path, name):
    write(tmp_path, f"run/{name}")
    assert beside(tmp_path, "run") == []


@pytest.mark.parametrize(
    ("run", "sibling", "checkpoint"),
    [
        ("logs/PPO_1", "logs/PPO_2", "logs/rl_model_1000_steps.zip"),
        ("work/a/vis_data", "work/b/vis_data", "work/epoch_1.pth"),
        ("o/runs/a", "o/runs/b", "o/checkpoint-500/model.safetensors"),
        ("logs/a", "logs/b/train", "checkpoints/last.keras"),
        ("tensorboard_log/p/e", "tensorboard_log/p/f", "checkpoints/p/f/global_step_5/model.pt"),
        ("runs/detect/train", "runs/detect/train2", "runs/detect/train2/weights/last.pt"),
    ],
)
def test_what_a_sibling_experiment_may_have_saved_is_not_taken(tmp_path, run, sibling, checkpoint):
    logs(tmp_path, run)
    logs(tmp_path, sibling, began=100)
    write(tmp_path, checkpoint)
    assert beside(tmp_path, run) == []


def test_experiments_that_follow_each_other_in_one_folder_each_keep_their_own(tmp_path):
    logs(tmp_path, "logs/PPO_1", 0, 1000)
    logs(tmp_path, "logs/PPO_2", 1010, 2000)
    for name, seconds in (("a_1_steps.zip", 900), ("b_1_steps.zip", 1100), ("later_1_steps.zip", 9000)):
        write(tmp_path, f"logs/{name}", seconds)
    assert beside(tmp_path, "logs/PPO_1") == ["logs/a_1_steps.zip"]
    assert beside(tmp_path, "logs/PPO_2") == ["logs/b_1_steps.zip"]


@pytest.mark.parametrize(
    ("files", "unscaled"),
    [
        (["trainer_state.json", "optimizer.pt"], True),
        (["trainer_state.json", "optimizer.pt", "scaler.pt"], False),
        (["trainer_state.json"], False),
        (["optimizer.pt"], False),
    ],
)
def test_a_whole_hugging_face_checkpoint_shows_whether_the_loss_is_scaled(tmp_path, files, unscaled):
    for name in ["model.safetensors", *files]:
        write(tmp_path, f"o/checkpoint-5/{name}")
    write(tmp_path, "o/extra.pt", 501)
    (save,) = saves.merge((), tuple(checkpoints.beside(str(tmp_path / "o"))))
    assert save.unscaled is unscaled


def test_a_train_folder_is_a_run_only_for_ultralytics(tmp_path):
    write(tmp_path, "project/train/args.yaml")
    folded = {
        run: names.run_of(logs(tmp_path, run) + suffix, str(tmp_path))[1]
        for run, suffix in (("project/train", ""), ("torch/train", ""), ("keras/segment/train", ".v2"))
    }
    assert folded == {"project/train": "", "torch/train": "train/", "keras/segment/train": "train/"}
