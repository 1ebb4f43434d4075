"""What probes, logged graphs and logged traces add to a verdict."""

from tests.core.test_slowed import SWAPS
from tests.support.story import MIB, Story, once
from tfwatchd.core.frame import QueueFacts, SlowestOp

CHAIN = (
    QueueFacts("records", 64, 0, None, ()),
    QueueFacts("shuffle/random_shuffle_queue", 20_000, 10_000, MIB // 4, ("records",)),
    QueueFacts("batch/fifo_queue", 32, 0, MIB // 4, ("shuffle/random_shuffle_queue",)),
)


def fills(records, shuffle, batch):
    return (
        ("records/fraction_of_64_full", records),
        ("shuffle/fraction_over_10000_of_10000_full", shuffle),
        ("batch/fraction_of_32_full", batch),
    )


def trained(**scene):
    return Story(**scene).trains(minutes=10).mark()


def test_a_declared_pause_is_no_stall_until_it_overruns():
    phase = (("tfwatchd/phase/evaluation", 1200),)
    story = trained().rests(minutes=19, sparse=True, beats=phase)
    assert story.alerts == []

    assert story.rests(minutes=3, sparse=True, beats=phase).alerts == [("firing", "TrainingStalled", "deadlock")]
    assert trained().rests(minutes=3, sparse=True).alerts == story.alerts


def test_a_pause_that_has_ended_excuses_no_later_hang():
    story = trained().rests(minutes=8, sparse=True, beats=(("tfwatchd/phase/evaluation", 1),))
    story.trains(seconds=3, beats=(("tfwatchd/phase/evaluation", 0),)).trains(minutes=3)
    assert story.alerts == []

    assert story.mark().rests(minutes=3, sparse=True).alerts == [("firing", "TrainingStalled", "deadlock")]
    assert story.told[0].seconds <= 90


def test_a_heartbeat_is_no_progress_and_a_hook_names_the_empty_queue():
    beats = (("tfwatchd/empty_queue/records", 40), ("tfwatchd/stopped_runner/records", 1))
    story = trained(graph=CHAIN).rests(minutes=3, sparse=True, beats=beats)

    assert story.alerts == [("firing", "TrainingStalled", "empty_queue")]
    assert "nothing fills its queue records" in story.told[0].summary
    assert "whose runner has stopped" in story.told[0].evidence


def test_a_probes_wait_tells_starving_from_slowing():
    story = trained(gpu=None, tags=(("tfwatchd/input_wait_ratio", 0.01),))
    story.crawls(1 / 6, minutes=5, sparse=True, tags=(("tfwatchd/input_wait_ratio", 0.84),)).trains(
        minutes=5, sparse=True
    )

    assert story.alerts == once("InputStarved") and "of each step is spent waiting for data" in story.told[0].evidence


def test_swapping_names_the_shuffle_buffer_and_its_size():
    story = trained(graph=CHAIN).crawls(1 / 6, minutes=5, sparse=True, **SWAPS)

    expected = (
        "shuffle buffer shuffle/random_shuffle_queue keeps 10,000 to 20,000 records of 256 KiB, about 2.4 GiB to 4.9"
    )
    assert expected in story.told[0].evidence
    assert "queue" not in trained(graph=CHAIN[2:]).crawls(1 / 6, minutes=5, sparse=True, **SWAPS).told[0].evidence


def test_of_a_chain_the_first_drained_stage_is_named():
    def evidence(*starved):
        return (
            trained(graph=CHAIN, tags=fills(1, 1, 1))
            .crawls(1 / 6, minutes=5, sparse=True, tags=fills(*starved))
            .told[0]
            .evidence
        )

    assert "fills shuffle/random_shuffle_queue from records, which is 100% full" in evidence(1, 0, 0)
    assert "fills batch/fifo_queue from shuffle/random_shuffle_queue" in evidence(1, 1, 0)
    assert "fills records, the first queue of the chain" in evidence(0, 0, 0)
    assert trained(graph=CHAIN, tags=fills(0, 0, 1)).trains(minutes=10, sparse=True).alerts == []


def test_a_logged_trace_adds_its_slowest_op():
    story = trained().crawls(
        1 / 6, minutes=5, sparse=True, slowest_op=SlowestOp("head/inverse", "MatrixInverse", 0.8, 1.0, 3600)
    )

    assert "trace of step 3,600 is head/inverse (MatrixInverse), with 800 ms of 1.0 s" in story.told[0].evidence
