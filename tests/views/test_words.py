"""Each screen says the same true thing about a job, at each moment of its life."""

import re
import signal

import pytest

from tests.support.story import MIB, Story
from tests.views.test_lists import Logs, Prints
from tfwatchd.core.frame import Owner, Reason
from tfwatchd.core.snapshot import Outputs
from tfwatchd.notify import notice
from tfwatchd.sources.gpus import readings
from tfwatchd.views import explanations, incidents, rows, status, terminal


def explained(story):
    [job] = explanations.document(story.snapshot)["jobs"]
    return job


def text_of(story):
    return "\n".join(explanations.lines([explained(story)]))


def test_a_row_has_the_texts_of_the_table():
    document = Prints(300).trains(1).status()
    [row] = document["rows"]
    texts = [row[name] for name in ("name", "level", "step", "loss", "left", "state", "done_ratio")]
    assert texts == ["train.py in sft", "fine", "300 / 1,000", "1.84", "2 min", "training, 5.0 steps/s", 0.3]
    assert (document["headline"], document["headline_level"]) == ("No problem found. 1 job is running.", "fine")


@pytest.mark.parametrize("fault", [Story.rests, lambda story, **how: story.crawls(1 / 6, **how)], ids=["hang", "slow"])
def test_explain_and_the_list_agree_and_an_alert_comes_when_explain_said(fault):
    story = Logs().trains(2)
    promised = []
    while not story.told:
        job = explained(story)
        assert job["state"] == story.status()["rows"][0]["state"]
        assert not re.search("No alert|is firing|<=|>=", text_of(story))
        if found := re.search(r"will fire within about (\d+) s", job["sentence"]):
            promised.append(story.snapshot.frame.wall_time + int(found[1]))
        fault(story, seconds=3)
    assert len(promised) > 5
    assert min(promised) == promised[-1] == pytest.approx(story.snapshot.frame.wall_time, abs=3)
    job = explained(story)
    assert job["sentence"].startswith(f"{story.told[0].alert} is firing")
    assert "will fire" not in job["sentence"]
    assert story.told[0].summary.endswith(f" {job['state']}.")


def test_explain_says_that_the_rate_has_fallen_before_any_rule_applies():
    story = Story(gpu=None).trains(2)
    said = [explained(story.crawls(1 / 6, seconds=3, main_cores=1))["sentence"] for _ in range(8)]
    assert any("But its rate has just fallen. An alert can come once it has been low for 40 s." in it for it in said)


def test_a_hung_job_is_not_green_and_has_no_rate_once_its_step_is_late():
    story = Logs().trains(2).rests(seconds=12)
    [row] = story.status()["rows"]
    assert (row["level"], "steps/s" in row["state"] + text_of(story)) == ("waiting", False)


def test_explain_names_the_alert_about_the_loss_and_the_job_is_not_green():
    story = Prints(nan_from=100).trains(seconds=120)
    job = explained(story)
    assert (job["level"], job["state"]) == ("critical", "has diverged: loss is NaN")
    assert job["sentence"].startswith("LossNotFinite is firing: ")


def test_a_gap_that_is_not_known_yet_is_not_called_fine():
    assert "The usual gap between steps is not known yet." in text_of(Story().trains(seconds=3).rests(seconds=24))


def test_a_healthy_figure_is_called_fine_and_has_no_limit_beside_it():
    assert "is 100% of usual, which is fine.\n" in text_of(Story().trains(2)) + "\n"


@pytest.mark.parametrize(
    ("wait_status", "reason", "words"),
    [
        (256, Reason.GPU_OOM, "out of GPU memory"),
        (256, Reason.EXCEPTION, "an error"),
        (256, Reason.DISK_FULL, "its disk is full"),
        (signal.SIGSEGV, None, "a segmentation fault"),
        (signal.SIGKILL, None, "killed by SIGKILL"),
    ],
)
def test_an_alert_and_the_list_call_a_death_by_the_same_words(wait_status, reason, words):
    document = Prints(300).trains(1).exits(wait_status, reason=reason).status()
    assert document["alerts"][0]["summary"].endswith(f" died: {words}.")
    assert document["rows"][0]["state"] == f"died 3 s ago: {words}"
    assert document["headline"] == "1 job needs attention. No job is running now."


def on_many_hosts():
    return Logs(job_fields=(("owner", Owner(group="node0:29500")),)).trains(1)


DEATHS = {
    "its /dev/shm is full": lambda: Logs(shm_free=40 * MIB).trains(1).loses_a_worker(signal.SIGBUS).exits(256),
    "a loader worker died": lambda: Logs().trains(1).loses_a_worker(signal.SIGSEGV).exits(256),
    "a rank died": lambda: Logs().trains(1).loses_a_worker(signal.SIGSEGV, rank=1).exits(256),
    "out of host memory": lambda: Logs().trains(1).oom_kills().exits(signal.SIGKILL),
    "a CUDA error": lambda: (
        Logs().trains(1).trains(seconds=3, gpu_fields=(("errors", (readings.error(13),)),)).exits(256)
    ),
    "another host failed first": lambda: on_many_hosts().exits(256, reason=Reason.EXCEPTION, lost_a_peer=True),
    "another host failed first, or did not answer in time": lambda: on_many_hosts().exits(
        signal.SIGABRT, reason=Reason.COLLECTIVE_TIMEOUT, lost_a_peer=True
    ),
}


@pytest.mark.parametrize("words", DEATHS)
def test_the_list_gives_a_reason_that_neither_the_status_nor_the_output_shows(words):
    document = DEATHS[words]().status()
    assert document["alerts"][0]["summary"].endswith(f" died: {words}.")
    assert document["rows"][0]["state"] == f"died 3 s ago: {words}"


def test_a_death_is_trouble_until_the_job_is_started_again():
    story = Logs().trains(1).exits(256)
    assert [row["level"] for row in story.status()["rows"]] == ["critical"]
    listed = story.restarts(300).trains(1).status()["rows"]
    assert [(row["level"], row["word"]) for row in listed] == [("fine", "training"), ("ended", "died")]


def test_a_job_that_ended_in_nan_is_not_green():
    [row] = Prints(nan_from=300).trains(seconds=201).exits(0).status()["rows"]
    assert (row["level"] in ("critical", "warning"), row["word"], row["loss"]) == (True, "diverged", "NaN")


def test_jobs_with_no_log_are_said_to_run():
    document = status.document(Story(logs=False).trains(2).snapshot, (), Outputs())
    assert [(row["level"], row["step"]) for row in document["rows"]] == [("waiting", "")]
    assert "1 job is running; its steps cannot be read." in terminal.render(document)
    headline = rows.headline({"rows": document["rows"] * 4, "alerts": []})["headline"]
    assert headline.endswith("4 jobs are running; their steps cannot be read.")


def test_the_advice_names_stacks_only_if_the_line_is_not_shown():
    [incident] = Story().trains(2).rests(1).snapshot.incidents
    for detail, is_named in [("", True), ("Where: it is in load (train.py:4).", False)]:
        remedies = [incidents.document(incident, detail)["advice"], notice.of(incident, "", detail).advice]
        assert [("tfwatchd stacks" in remedy, "restart" in remedy) for remedy in remedies] == [(is_named, True)] * 2


def test_the_list_of_incidents_has_each_cause_in_words():
    [incident] = Story().trains(2).rests(1).snapshot.incidents
    assert "a deadlock" in incidents.listing([incidents.document(incident)]).rows[0]
