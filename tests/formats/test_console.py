"""The console's reader, on lines in the shape that each trainer prints."""

import json
import math
import random
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.readers import read
from tfwatchd.core.frame import NO_STEP
from tfwatchd.formats.console import container, log, screen
from tfwatchd.formats.console.counters import MAX_COUNTERS
from tfwatchd.formats.console.stream import Stream
from tfwatchd.formats.format import Options
from tfwatchd.formats.tags import BAR, LINE, WORK
from tfwatchd.formats.tail import Tail

UP = "\x1b[A"


def tqdm(number, total=2000, label="", after=""):
    return f"\r{label}{100 * number // total:3d}%|███       | {number}/{total} [05:10<11:30,  2.00it/s{after}]"


def bars(numbers, total=2000, label="", after=""):
    return "".join(tqdm(number, total, label, after) for number in numbers)


def nested(numbers, total):
    return "".join(f"\n{tqdm(number, total)}{UP}" for number in numbers)


def hugging_face(quote, more=""):
    values = f"{{'loss': {quote}1.482{quote}, 'grad_norm': {quote}0.913{quote}, {more}'epoch': {quote}0.31{quote}}}"
    return lambda n: f"{tqdm(n)}\r{' ' * 60}\r{values}\n{tqdm(n)}"


HF, LOSS = {"loss": 1.482, "grad_norm": 0.913}, {"loss": 1.482}
# By trainer: its output at step n of an epoch, the step that n = 620 is, and the other values.
TRAINERS = {
    "transformers 4": (hugging_face(""), 620, HF),
    "transformers 5": (hugging_face("'", "'learning_rate': '3.45e-05', "), 620, HF),
    "trl": (hugging_face("'", "'entropy': '2.1', 'num_tokens': '8.1e+05', 'mean_token_accuracy': '0.7', "), 620, HF),
    "axolotl": (hugging_face("", "'memory/max_active (GiB)': 12.1, 'tokens_per_second_per_gpu': 901.2, "), 620, HF),
    "llama-factory": (hugging_face("", "'rewards/chosen': -0.2, 'sft_loss': 9.0, "), 620, HF),
    "lightning": (lambda n: tqdm(n, label="Epoch 4: ", after=", v_num=7, train_loss=1.482"), 8620, LOSS),
    "lightning, endless": (lambda n: f"\rEpoch 0: |          | {n}/? [05:10<00:00,  2.00it/s, v_num=7]", 620, {}),
    "lightning, rich": (
        lambda n: f"\r\x1b[2KEpoch 0/9  \x1b[35m━━━╸━━━━━━\x1b[0m {n}/2000 0:05:10 • 0:11:30 2.00it/s v_num: 7.000\n",
        620,
        {},
    ),
    "keras": (
        lambda n: (
            "Epoch 4/30\n" * (n == 600)
            + f"{chr(8) * 70}\r\x1b[1m {n}/2000\x1b[0m \x1b[32m━\x1b[0m━ \x1b[1m11:30\x1b[0m 500ms/step - loss: 1.482"
        ),
        6620,
        LOSS,
    ),
    "keras 2": (lambda n: f"\r {n}/2000 [=====>........] - ETA: 11:30 - loss: 1.482 - accuracy: 0.4", 620, LOSS),
    "keras, endless": (lambda n: f"\r    {n}/Unknown 310s 500ms/step - loss: 1.482", 620, LOSS),
    "ultralytics": (
        lambda n: (
            "\r\x1b[K      4/100      6.2G      1.482      0.913      1.101         57        640:"
            f" 31% ━━━╸──────── {n}/2000 2.0it/s 5:10<11:30"
        ),
        6620,
        {},
    ),
    "ultralytics, in seconds": (
        lambda n: f"\r  4/100   6.2G   1.482   640: 31% ━━━╸──── {n}/2000 9.0it/s 45.4s<9.2s",
        6620,
        {},
    ),
    "a name with an aside": (lambda n: tqdm(n, after=", loss (batch)=1.482"), 620, LOSS),
    "epoch and step": (lambda n: f"[0:{n}]  loss_total=1.482  loss_kld=0.2\n", 620, LOSS),
    "torchtitan": (
        lambda n: (
            f"[rank0]:[titan] 2026-05-04 09:15:02,117 - root - INFO - \x1b[31mstep: {n}  \x1b[32mloss:  1.48200"
            "  grad_norm:  0.9130  memory: 51.20GiB(64.71%)  tps: 6,120  tflops: 354.40  mfu: 35.83%\n"
        ),
        620,
        HF,
    ),
    "megatron": (
        lambda n: (
            f" [2026-05-04 09:15:02.117000] iteration      {n}/    2000 | consumed samples:       153600 |"
            " elapsed time per iteration (ms): 512.3 | learning rate: 3.450000E-05 | global batch size:   256 |"
            " lm loss: 1.482000E+00 | loss scale: 1.0 | grad norm: 0.913 | number of nan iterations:   0 |\n"
        ),
        620,
        HF,
    ),
    "megatron-bridge": (
        lambda n: f"3: [2026-05-04 09:15:02] iteration {n:8}/{2000:8} | load_balancing_loss: 1.0 | lm loss: 1.482 |\n",
        620,
        LOSS,
    ),
    "timm": (
        lambda n: (
            f"Train: 4 [ {n}/2000 ( 30%)]  Loss: 1.482 (1.52)  Time: 0.500s,  512.00/s  (0.510s,  501.96/s)"
            "  LR: 3.450e-05  Data: 0.020 (0.031)\n"
        ),
        8620,
        LOSS | {"data_time": 0.02, "step_time": 0.5},
    ),
    "mmengine": (
        lambda n: (
            f"05/04 09:15:02 - mmengine - INFO - Epoch(train)  [4][ {n}/2000]  lr: 3.4500e-05  eta: 2:18:00"
            "  time: 0.5000  data_time: 0.0200  memory: 6120  loss: 1.4820  loss_cls: 0.3\n"
        ),
        8620,
        LOSS | {"data_time": 0.02, "step_time": 0.5},
    ),
    "nanogpt": (lambda n: f"iter {n}: loss 1.4820, time 500.12ms, mfu 35.83%\n", 620, LOSS),
    "nanochat": (
        lambda n: (
            f"step {n:05}/02000 (31.00%) | loss: 1.482000 | lrm: 1.00 | dt: 500.12ms | tok/sec: 1,048,324 |"
            " epoch: 1 | total time: 5.17m\n"
        ),
        620,
        LOSS,
    ),
    "maxtext": (
        lambda n: f"completed step: {n}, seconds: 0.500, TFLOP/s/device: 354.400, total_weights: 65536, loss: 1.482\n",
        620,
        LOSS,
    ),
    "verl": (
        lambda n: f"(TaskRunner pid=4) step:{n} - actor/grad_norm:0.913 - critic/score/mean:0.4 - timing_s/step:95.2\n",
        620,
        {"grad_norm": 0.913},
    ),
    "epoch with no total": (lambda n: f"\rEpoch 0: {n}it [05:10,  2.00it/s]", 620, {}),
    "bar with no total": (lambda n: f"\r{n}it [05:10,  2.00it/s]", 620, {}),
    "slow bar": (lambda n: f"\r 31%|###       | {n}/2000 [1:02:00<2:18:00,  6.00s/it]", 620, {}),
    "pipes": (lambda n: f"step {n} | loss 1.482\r\n", 620, LOSS),
    "equals": (lambda n: f"iter={n}, train_loss: 1.482, val_loss: 3\n", 620, LOSS | {"eval/loss": 3}),
    "json": (lambda n: json.dumps({"global_step": n, "train/loss": 1.482}) + "\n", 620, LOSS),
    "tensor": (lambda n: f"Epoch [1/5], Step [{n}/2000], Loss: tensor(1.4820, device='cuda:0')\n", 620, LOSS),
    "thousands": (lambda n: f"Step {n + 1000:,} of 20,000: the loss is 1.482\n", 1620, LOSS),
    "tutorial": (lambda n: f"[1, {n:5}] loss: 1.482\n", 620, LOSS),
    "skorch": (
        lambda n: (
            "  epoch    train_loss    valid_loss     dur\n-------  ------------  ------------  ------\n" * (n == 600)
            + f"    {n}        \x1b[36m1.4820\x1b[0m        3.0000  1.3493\n"
        ),
        620,
        LOSS | {"eval/loss": 3},
    ),
    "spacy": (
        lambda n: "E    #       LOSS TAGGER  TAG_ACC  SCORE \n" * (n == 600) + f"  4     {n}   1.482  47.25    0.47\n",
        620,
        LOSS,
    ),
    "stable-baselines3": (
        lambda n: f"|    total_timesteps | {n}   |\n|    loss            | 1.482 |\n",
        620,
        LOSS,
    ),
    "lightgbm": (lambda n: f"[{n}]\tvalid_0's l2: 0.128944\n", 620, {}),
    "xgboost": (lambda n: f"[{n}]\tvalidation_0-logloss:3.00000\n", 620, {"eval/loss": 3}),
    "gensim": (lambda n: f"INFO : EPOCH {n}: training on 80 raw words took 1.6s, 50 effective words/s\n", 620, {}),
    "deepxde": (
        lambda n: (
            "Step      Train loss              Test loss               Test metric\n" * (n == 600)
            + f"{n}       [1.25e+00, 2.32e-01]    [2.00e+00, 1.00e+00]    []  \n"
        ),
        620,
        LOSS | {"eval/loss": 3},
    ),
    "fasttext": (
        lambda n: f"\rProgress: {n / 10:5.1f}% words/sec/thread:  176290 lr:  0.049 avg.loss:  1.482 ETA:   1h20m16s\r",
        620,
        LOSS,
    ),
    "by epoch": (lambda n: f"Epoch {n}/900 - train loss 1.482 - took 12.5s\n", 620, LOSS),
}


def output_of(trainer):
    return "".join(map(TRAINERS[trainer][0], range(600, 621)))


def steps(text, tag=BAR):
    return [step for _, step, _ in read(log, text).points(tag)]


def is_due(text, tag=BAR):
    return bool(read(log, text).points(tag)[-1][2])


@pytest.mark.parametrize("trainer", TRAINERS)
def test_each_trainers_step_and_values(trainer):
    _, step, values = TRAINERS[trainer]
    found = read(log, output_of(trainer))
    last = {tag: found.points(tag)[-1][1:] for tag in found.tags - {WORK}}
    counter = last.pop(BAR, None) or last.pop(LINE)
    assert counter == (step, 1)
    assert last == {tag: (step, value) for tag, value in values.items()}


@given(st.lists(st.sampled_from(sorted(TRAINERS)), min_size=1, max_size=2), st.lists(st.integers(0), max_size=30))
def test_however_output_is_cut_into_appends_the_points_are_the_same(trainers, cuts):
    text = "\n".join(output_of(each)[-900:] for each in trainers) + nested(range(4), 3) + "x" * 3000 + tqdm(1)
    assert read(log, text, cuts).everything == read(log, text).everything


@given(st.sampled_from(sorted(TRAINERS)), st.lists(st.integers(0), max_size=6))
def test_the_daemon_skips_redraws_and_comes_to_the_same_step(trainer, cuts):
    found = read(log, output_of(trainer), cuts, attach_at=0)
    assert (found.points(BAR) or found.points(LINE))[-1][1] == TRAINERS[trainer][1]


def test_a_hung_jobs_last_bar_counts_though_no_line_break_follows(tmp_path):
    (tmp_path / "out").write_text(bars(range(5)))
    assert Tail(str(tmp_path / "out"), "", Options(), log).poll()[-1].points[-1].step == 4


@pytest.mark.parametrize("word", ["nan", "NaN", "'nan'", "-inf", "Infinity", "tensor(nan)"])
def test_a_loss_that_is_not_finite(word):
    ((_, step, value),) = read(log, f"iter=120, train_loss: {word}\n").points("loss")
    assert step == NO_STEP
    assert not math.isfinite(value)


@pytest.mark.parametrize(
    "line",
    [
        *(lambda n, label=label: tqdm(n, 50, label) for label in ("Map: ", "Generating train split: ", "Evaluating: ")),
        lambda n: tqdm(n, 50, "Loading checkpoint shards: "),
        lambda n: tqdm(n, 50, "Validation DataLoader 0: ", ", loss=2"),
        lambda n: f"\rmodel.safetensors:  31%|███       | {n}.2M/440M [00:05<00:11, 27.1MB/s]",
        lambda n: f"[titan] INFO - validate step: {n}  loss: 1.5\n",
        lambda n: f"\rTruncating train dataset:  31%|███       | {n}/50 [00:00<00:01, 15.81 examples/s]",
        lambda n: f"Test: [ {n}/50]  Time: 0.1 (0.1)  Loss: 1.2\n",
        lambda n: f"Epoch(val) [4][ {n}/50]  time: 0.1  data_time: 0.01\n",
        lambda n: f"step {n} | val_loss 1.5\n",
        lambda n: f"served batch {n} in 0.3 s\n",
    ],
)
def test_evaluation_downloads_and_preprocessing_are_work_but_no_step(line):
    found = read(log, "".join(map(line, range(20))))
    assert len(found.points(WORK)) == 20
    assert found.tags <= {WORK, "eval/loss", "data_time", "step_time"}


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"[{n}/50] Building CXX object kernel.o\n",
        lambda n: f"     1,238,099  {n}%  146.38kB/s    0:00:08 (xfr#5, to-chk={n}/396)\r",
        lambda n: f"\r   ━━━━━━━━╸━━━━━━━ {n}.1/790.3 MB 52.0 MB/s eta 0:00:09",
        lambda n: f'127.0.0.1 - - [04/May/2026 09:15:{n:02}] "GET /step HTTP/1.1" 200 -\n',
        lambda n: f"max_steps={n}, warmup_steps={n}, batch_size={n}\n",
        lambda n: "epoch    rows    seconds\n" * (n == 0) + f"  {n}    100    1.5\n",
        lambda n: f"===== Fold {n}/50 =====\n",
        lambda n: f"Step {n}: build the index\n" * (n < 6),
    ],
)
def test_other_output_has_no_step(line):
    assert read(log, "".join(map(line, range(20)))).tags <= {WORK}


@pytest.mark.parametrize(
    "epoch",
    [
        lambda e: bars(range(11), 10, f"Epoch {e}: ") + tqdm(0, 10, f"Epoch {e}: "),  # as Lightning redraws it
        lambda e: f"Epoch {e + 1}/9\n" + "".join(f"\r{n}/10 ━━━ 1s 5ms/step - loss: 1" for n in range(1, 11)) + "\n",
        lambda e: f"Epoch {e + 1}/9\n10/10 - 1s - 5ms/step - loss: 1\n",
        lambda e: bars(range(11), 10) + "\n" + bars(range(4), 3, "val: ") + f"\nepoch {e} loss 1\n",
        lambda e: bars(range(9), 10) + tqdm(10, 10) * (e == 3),  # a wiped bar is often not drawn full
        lambda e: "".join(f"epoch {e} step {n} loss 1\n" for n in range(1, 11)),
    ],
)
def test_a_counter_that_restarts_each_epoch_adds_up(epoch):
    found = read(log, "".join(map(epoch, range(4))))
    counted = [step for _, step, _ in found.points(BAR) or found.points(LINE)]
    assert counted == sorted(counted)
    assert counted[-1] == 40
    assert len({axis for batch in found.batches for tag, axis in batch.axes.items() if tag == BAR}) <= 1


def test_a_bar_over_all_epochs_is_not_added_up():
    text = "".join(bars(range(10 * epoch, 10 * epoch + 11), 100, f"Epoch {epoch}: ") for epoch in range(4))
    assert steps(text)[-1] == 40


def test_an_evaluation_with_no_label_below_the_training_bar_is_no_step():
    assert steps(bars(range(10)) + nested(range(51), 50) + bars([9, 10])) == list(range(2, 11))


def test_training_takes_over_from_a_bar_with_no_label_on_a_new_axis():
    found = read(log, bars(range(0, 901, 100), 900) + "\n" + bars(range(5)))
    assert [(batch.axes[BAR], batch.scalars[BAR].steps[-1]) for batch in found.batches if batch.axes] == [
        (900, 900),
        (2000, 4),
    ]


def test_the_most_frequent_printed_counter_is_the_step():
    lines = (f"step {n}: train loss 2, val loss 2\n" * (n % 10 == 0) + f"iter {n}: loss 2\n" for n in range(45))
    assert steps("".join(lines), LINE) == list(range(2, 45))


def test_ranks_that_share_a_console_count_once():
    numbers = [*range(101), *range(101), *range(51)]
    text = "".join(tqdm(ahead, 100) + tqdm(behind, 100) for behind, ahead in pairwise(numbers))
    counted = steps(text)
    assert counted == sorted(counted)
    assert 250 <= counted[-1] <= 251


@pytest.mark.parametrize(
    ("text", "due"),
    [
        (bars(range(10), 10), True),
        (bars(range(11), 10), False),
        (bars(range(8), 10) + f"\r{' ' * 60}\r", False),
        (bars(range(11), 10) * 3, False),  # a server's bar for each request
        ((bars(range(11), 10) + "\nloss 1\n") * 3, True),
        (bars(range(11), 10, "Epoch 1/2: "), True),
        (bars(range(11), 10, "Epoch 2/2: "), False),
        (bars(range(11), 10, "Epoch 2: ") + "`Trainer.fit` stopped: `max_epochs=3` reached.\n", False),
        (bars(range(8), 10) + "{'train_runtime': '19.2', 'train_loss': '1.2'}\n" + tqdm(7, 10), False),
    ],
)
def test_whether_more_steps_are_due(text, due):
    assert is_due(text) is due


def test_a_users_own_pattern_comes_before_any_other_count():
    pattern = re.compile(r"#(?P<step>\d+) L=(?P<loss>\S+)")
    text = "".join(f"#{n} L=0.5\nstep {7 * n} loss 9\n" for n in range(20))
    assert read(log, text, options=Options(pattern=pattern)).points(LINE)[-1][1] == 19


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: json.dumps({"log": text, "stream": "stderr", "time": "2026-05-04T09:15:02.117Z"}),
        lambda text: f"2026-05-04T09:15:02.117Z stderr P {text}",
    ],
)
def test_a_containers_log_is_unwrapped_wherever_its_records_are_cut(wrap):
    text = bars(range(600, 621))
    wrapped = "".join(wrap(text[at : at + 50]) + "\n" for at in range(0, len(text), 50))
    assert read(container, wrapped).everything == read(log, text).everything


def test_a_screen_counts_only_the_lines_that_change(tmp_path):
    path, earlier = tmp_path / "output.log", "".join(f"step {n} loss nan\n" for n in range(9))
    tail, found = Tail(str(path), "", Options(), screen), []
    for number, below in [(10, ""), (20, ""), (30, ""), (40, ""), *((40, tqdm(n, 50)[1:]) for n in range(9))]:
        path.write_text(f"{earlier}{tqdm(number)[1:]}\n{below}{' ' * len(found)}")
        found.append({each.tag: each.points[-1].step for each in tail.poll() if each.tag != WORK})
    assert list(filter(None, found)) == [{BAR: 40}]


def test_a_burst_of_lines_is_one_point_at_the_time_that_it_arrived(tmp_path):
    (path := tmp_path / "out").write_text("".join(f"step {n} loss 1\n" for n in range(150)))
    series = {each.tag: each.points for each in Tail(str(path), "", Options(), log).poll()}
    assert series[LINE] == ((path.stat().st_mtime, 149, 1),)


def test_an_earlier_jobs_output_in_the_same_file_is_not_read(tmp_path):
    (path := tmp_path / "nohup.out").write_text("".join(f"step {n} loss nan\n" for n in range(50)) + "starting\n")
    assert Tail(str(path), "", Options(), log, own_bytes=9).poll() == []


@pytest.mark.parametrize("flood", [b"a line with a secret\n", random.Random(0).randbytes(1 << 16), b"endless "])
def test_only_the_end_of_a_flood_is_read(tmp_path, flood):
    (path := tmp_path / "out").write_text(bars(range(5)))
    tail = Tail(str(path), "", options := Options(), log)
    tail.poll()
    with path.open("ab") as file:
        file.write(flood * ((8 << 20) // len(flood)) + tqdm(9).encode())
    assert [each.points[-1].step for each in tail.poll() if each.tag == BAR] == [9]
    assert options.counts["lagging_bytes"] > (8 << 20) - 2 * log.TICK_BYTES


def test_a_table_is_read_though_its_header_is_far_before_where_the_daemon_joins():
    text = "epoch    train_loss    dur\n" + "".join(f"{n:5}        1.4820    1.3\n" for n in range(5000))
    assert read(log, text, attach_at=len(text)).points(LINE)[-1][1] == 4999


@pytest.mark.parametrize(
    ("then", "is_due"),
    [
        pytest.param("", False, id="nothing"),
        pytest.param(bars(range(30), 50, "Validation: "), True, id="half of a validation"),
        pytest.param(bars(range(51), 50, "Validation: "), False, id="all of it"),
        pytest.param("Epoch 1/10: train loss 0.002\n", True, id="the first epoch of ten"),
        pytest.param("Epoch 10/10: train loss 0.002\n", False, id="the last"),
        pytest.param("Training complete\n" + bars(range(30), 50, "Testing: "), False, id="a test after the end"),
    ],
)
def test_a_full_bar_is_no_end_while_what_follows_it_says_that_more_is_to_come(then, is_due):
    stream = Stream()
    stream.feed(f"{bars(range(401), 400, 'Training: ', ', loss=0.1')}\n{then}".encode())
    (batch,) = stream.progress.points.take()
    assert bool(batch.scalars[BAR][2][-1]) is is_due


def test_the_best_step_so_far_is_no_progress():
    text = "".join(f"step {n} loss {9 / n}\nbest step 50 loss 0.02\n" for n in range(10, 451, 10))
    found = read(log, text, attach_at=0, cuts=range(0, len(text), 100))
    assert found.points(LINE)[-1][1] == 450
    assert found.points("loss")[-1][1:] == (450, 9 / 450)


def test_a_rising_number_with_no_loss_is_no_sign_of_life():
    text = "".join(f"step {n} loss 1\n" for n in range(9))
    heartbeats = "".join(f"trainer alive, {n} pings\n" for n in range(50))
    assert read(log, text + heartbeats).everything == read(log, text).everything


def test_a_number_that_rises_and_falls_at_random_is_no_step():
    lengths = random.Random(1).choices(range(20, 900), k=300)
    text = "".join(f"episode {n}, steps {length}, reward 1.5\n" for n, length in enumerate(lengths))
    assert steps(text, LINE)[-1] == 299


def test_a_resumed_run_goes_back_and_a_lagging_rank_does_not():
    lines = [f"step {n} loss 1\n" for n in range(100)]
    assert steps("".join(lines + lines[97:99]), LINE)[-1] == 99
    assert steps("".join(lines + lines[80:90]), LINE)[-1] == 89


def test_endless_new_shapes_are_forgotten_and_the_step_is_not():
    stream = Stream()
    words = ["".join(random.Random(n).choices("abcdefgh", k=9)) for n in range(3000)]
    stream.feed("".join(f"step {n} loss 1\ntrain {word} 5 loss 2\n" for n, word in enumerate(words)).encode())
    assert stream.progress.lead.step == 2999
    assert len(stream.progress.counters.all) <= MAX_COUNTERS


@pytest.mark.parametrize(
    ("text", "total"),
    [
        (bars(range(9)), 2000),
        (bars(range(9), label="Epoch 1/3: "), 6000),
        (bars(range(9), label="Epoch 0/2: "), 6000),
        (bars(range(9), label="Epoch 0/10: "), 20000),
        (bars(range(9), label="Epoch 0: "), None),
        (bars([0]) + bars(range(5, 9), label="  0/99  0.6G  0.1061  640: "), 200000),
        (bars(range(11), 10) + "\nloss 1\n" + bars(range(5), 10), None),
        (bars(range(11), 10) + "\nEpoch 1/4 loss 1\n" + bars(range(5), 10), 40),
        (bars(range(5)) + "\nepoch 0 loss 1\n" + bars(range(5, 9)), 2000),
        ("".join(f"epoch {1 + n // 5}/4 step {n}/20 loss 1\n" for n in range(4)), None),
        ("".join(f"epoch {1 + n // 5}/4 step {n}/20 loss 1\n" for n in range(7)), 20),
        ("".join(f"epoch {1 + n // 5}/4 step {1 + n % 5}/5 loss 1\n" for n in range(7)), 20),
        ("".join(f"step {n} loss 1\n" for n in range(7)), None),
    ],
)
def test_the_total_covers_all_epochs_or_is_not_known(text, total):
    stream = Stream()
    stream.feed(text.encode())
    assert stream.progress.lead.total_steps == total


@pytest.mark.parametrize(
    "line",
    [
        lambda n: f"elapsed {n // 60}m{n % 60:02}s | iter {n}/900 | nll loss: 1.5\n",
        lambda n: f"INFO - 06/22/21 00:16:{n % 60:02} - iteration:{1 + n // 20} step:{n % 20}/20, loss: 1.5\n",
        lambda n: f"step {n} loss 1.5\n" + f"sampling is slow: steps={7 * n}\n",
        lambda n: f"step {n} loss 1.5\n" + "".join(f"step {n} accuracy 0.5\n" for n in range(9)) * (n == 99),
    ],
)
def test_other_numbers_in_and_between_the_lines_do_not_disturb_the_step(line):
    assert steps("".join(map(line, range(100))), LINE)[-1] == 99


@pytest.mark.parametrize("trainer", ["keras", "keras 2"])
def test_a_bars_time_left_is_not_its_clock(trainer):
    assert all(math.isnan(seconds) for seconds, _, _ in read(log, output_of(trainer)).points(BAR))


def test_the_first_epoch_has_none_before_it_whichever_number_it_has():
    assert [steps(bars(range(5), label=f"Epoch {epoch}: "))[-1] for epoch in (0, 1)] == [4, 4]


def test_an_epoch_that_is_called_complete_is_not_the_end():
    text = "".join(f"{bars(range(11), 10)}\nEpoch {epoch} training complete, loss 1\n" for epoch in range(3))
    assert (steps(text)[-1], is_due(text)) == (30, True)


@pytest.mark.parametrize("epoch", ["{n}.5", "'{n}'"])
def test_hugging_faces_summary_ends_its_bar_and_its_epochs(epoch):
    dicts = [f"{{'loss': 1.5, 'epoch': {epoch.format(n=n)}}}" for n in range(1, 6)]
    text = "".join(f"{bars(range(10 * n, 10 * n + 11), 50)}\n{line}\n" for n, line in enumerate(dicts))
    stream = Stream()
    stream.feed(f"{text}{{'train_runtime': 9.5, 'train_loss': 1.7, 'epoch': {epoch.format(n=5)}}}\n".encode())
    assert stream.progress.finished_counter.step == 50


def test_a_percentage_is_a_step_only_beside_a_loss_and_with_no_other_count():
    assert steps("".join(f"upload progress: {n}% [3/4]\n" for n in range(30)), LINE) == []
    assert steps("".join(f"step {n} progress: {n}% loss 0.5\n" for n in range(30)), LINE)[-1] == 29
