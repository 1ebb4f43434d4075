"""`tfwatchd report` on 100,000 jobs."""

import random
import tempfile
from pathlib import Path

from tests.bench import measure
from tests.bench.measure import verdict
from tests.support.accounts import account, store
from tests.support.rig import TFWATCHD


def main():
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        losses = ({draw.choice(["deadlock", "idle", "swapping"]): draw.randrange(90) / 10} for _ in range(100_000))
        store(Path(folder), [account(at, user=f"user{at % 300}", **each) for at, each in enumerate(losses)])
        for flags in ([], ["--by", "user"], ["--json"], ["--csv"]):
            cost = min(measure.command(TFWATCHD, "report", "--state-dir", folder, *flags) for _ in range(3))
            print(f"report {' '.join(flags)}: {cost}")
            yield verdict("seconds", cost.seconds, 2)
