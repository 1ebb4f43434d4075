import pytest

from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.tfevents import names


@pytest.mark.parametrize(
    ("rest", "hostname", "host", "pid"),
    [
        ("gpu7", "gpu7", "gpu7", None),
        ("gpu7.4242.0.v2", "gpu7", "gpu7", 4242),
        ("gpu7.4242.13", "gpu7", "gpu7", 4242),
        ("gpu7.4242.0_suffix", "gpu7", "gpu7", 4242),
        ("gpu7.lab.example.4242.0.v2", "gpu7.lab.example", "gpu7.lab.example", 4242),
        ("10.0.0.7.4242.0", "10.0.0.7", "10.0.0.7", 4242),
        ("10.0.0.7", "10.0.0.7", "10.0.0.7", None),
        ("gpu70.4242.0", "gpu7", "gpu70", 4242),
        ("pod-2.lab.7.0.v2", "gpu7", "pod-2.lab", 7),
        ("10.0.0.8.4242.10", "gpu7", "10.0.0.8", 4242),
        ("other", "gpu7", "other", None),
    ],
)
def test_a_name_gives_its_host_and_its_writer(rest, hostname, host, pid):
    assert names.origin(f"events.out.tfevents.1700000000.{rest}", hostname) == (1700000000, host, pid)


@pytest.mark.parametrize(
    "name", ["events.out.tfevents.1.h.profile-empty", ".events.out.tfevents.1.h.Xy12Ab", "model.ckpt"]
)
def test_profiler_markers_and_downloads_in_progress_are_no_event_files(name):
    assert not names.is_event_file(name)


@pytest.mark.parametrize(
    ("path", "root", "expected"),
    [
        ("/logs/a/validation/f", "/logs", ("/logs/a", "validation/")),
        ("/logs/train/f", "/logs", ("/logs", "train/")),
        ("/logs/a/eval/f", "/logs", ("/logs/a/eval", "")),
        ("/logs/train/f", "/logs/train", ("/logs/train", "")),
    ],
)
def test_keras_folders_fold_into_their_parent_but_never_out_of_the_root(path, root, expected):
    assert names.run_of(path, root) == expected


ROLES = {
    "loss": ["loss", "train/epoch_loss", "Loss/train", "lm loss", "cross_entropy", "total_loss_1"],
    "gradient_norm": ["train/grad_norm", "grad-norm", "grad_2.0_norm_total", "gradient_norm"],
    "accuracy": ["accuracy", "train/acc1", "val_acc"],
    "learning_rate": ["train/learning_rate", "lr", "lr-Adam", "learning-rate"],
    "queue_fill": ["batch/fraction_of_32_full", "random_shuffle_queuefraction_over_250_of_750_full"],
    "step_rate": ["global_step/sec", "train/batch_steps_per_second"],
    "data_seconds": ["data_time", "train/data_time", "time_metrics/data_loading(s)", "time_metrics/data_loading_s_"],
    "step_seconds": ["time", "iteration-time", "time_metrics/end_to_end(s)", "batch_time"],
    "input_wait_percent": ["time_metrics/data_loading(%)", "time_metrics/data_loading___"],
    "other": ["epoch", "hp_metric", "loss_scale", "loss-scale vs samples", "best_loss", "clr", "glossary_size"],
}


@pytest.mark.parametrize(("tag", "role"), [(tag, role) for role, tags in ROLES.items() for tag in tags])
def test_a_tag_has_its_role(tag, role):
    assert meaning_of(tag).role == role


def test_queues_rank_by_how_near_the_model_they_are():
    tags = [
        "parallel_read/filenames/fraction_of_32_full",
        "parallel_read/fraction_of_640_full",
        "shuffle_batch/fraction_over_100_of_50_full",
        "tower_1/batch_join/fraction_of_32_full",
        "prefetch_queue/fraction_of_8_full",
    ]
    assert [meaning_of(tag).queue_rank for tag in tags] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("tag", "role"),
    [
        ("batch-generator-time", "data_seconds"),
        ("perf/step_time_seconds", "step_seconds"),
        ("train_step_timing in s", "step_seconds"),
    ],
)
def test_the_timers_of_megatron_maxtext_and_nemo(tag, role):
    assert meaning_of(tag).role == role


def test_deepspeed_counts_samples():
    assert meaning_of("Train/Samples/train_loss").counts_samples
