import json
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from tests.support.readers import read
from tfwatchd.formats import trainer_state
from tfwatchd.formats.format import Options
from tfwatchd.formats.known import format_of


def document(rows):
    callbacks = {"Own": {"args": {"step": 7, "hunter2": 1}}}
    state = {"global_step": 9, "log_history": rows, "stateful_callbacks": callbacks, "trial_params": {"step": 1}}
    return (json.dumps(state, indent=2, sort_keys=True) + "\n").encode()


def many(count):
    return document([{"loss": 1.5, "step": step} for step in range(count)])


def test_a_real_trainer_shows_its_nan_in_the_gradient_norm_and_hides_it_in_the_loss(real_logs):
    path = real_logs / "trainer_state/checkpoint-4/trainer_state.json"

    found = read(trainer_state, path.read_bytes())

    assert (format_of(path.name), trainer_state.run_of(str(path), "")) == (trainer_state, ("", ""))
    assert (found.tags, found.damaged) == ({"loss", "grad_norm", "learning_rate"}, 0)
    assert found.values("grad_norm").endswith(" 4:nan") and found.values("loss").endswith(" 4:0")
    assert not any(batch.dated for batch in found.batches)


def test_only_numbers_of_the_history_are_read():
    found = read(trainer_state, document([{"eval_f1": {"cat": 0.5}, "note": "hunter2\n    }", "step": 5}]))

    assert (found.tags, found.values("eval_f1/cat"), found.damaged) == ({"eval_f1/cat"}, "5:0.5", 0)
    assert "hunter2" not in repr(found.batches)


def test_a_half_written_row_is_left_out():
    data = many(3)
    found = read(trainer_state, data[: data.index(b'"step": 2') + 9])

    assert (found.values("loss"), found.damaged) == ("0:1.5 1:1.5", 0)


def test_on_attach_only_the_end_is_read():
    data = many(5000)
    found = read(trainer_state, data, attach_at=len(data))

    assert (found.points("loss")[-1][1], found.damaged) == (4999, 0)
    assert len(found.points("loss")) < 500


def test_from_its_start_all_rows_are_read_in_bounded_memory(tmp_path):
    path, reader = tmp_path / "trainer_state.json", trainer_state.reader(Options())
    size = path.write_bytes(document([{"loss": 1, "note": "x" * 2000, "step": step} for step in range(4000)]))

    tracemalloc.start()
    with path.open("rb") as file:
        rows = sum(batch.events for batch in reader.read(file.fileno(), size, size))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert rows == 4000
    assert peak_bytes < size / 3


def test_a_document_that_was_saved_in_another_layout_names_the_cause():
    found = read(trainer_state, json.dumps(json.loads(many(3))))

    assert not found.tags and "indented by two spaces" in found.reader.problem


@given(st.lists(st.floats()), st.lists(st.integers(0, 2000)))
def test_however_a_file_is_cut_into_appends_every_row_is_read_once(losses, cuts):
    found = read(trainer_state, document([{"loss": loss, "step": at} for at, loss in enumerate(losses)]), cuts)

    assert found.values("loss") == " ".join(f"{at}:{loss:g}" for at, loss in enumerate(losses))
