"""Scores `inspect` on logs that people committed to public repositories: python -m tests.real_logs FOLDER

answers.jsonl names each log's repository, commit and path, with model-labelled answers. The logs are not ours to
keep, so those that FOLDER lacks are fetched from GitHub.
"""

import json
import math
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlretrieve

from tests.support.commands import tfwatchd

ANSWERS = Path(__file__).with_name("answers.jsonl")
LABELS = {
    "collective_timeout": ["nccl_error"],
    "loader_died": ["loader_worker_died"],
    "terminated": ["killed"],
    "wall_time": ["time_limit", "killed"],
    "exception": [None],
}


def run_of(path):
    status, out, _ = tfwatchd("inspect", path, "--json")
    return {} if status else json.loads(out)["runs"][0]


def has_right_step(run, answer):
    step = run.get("last_step")
    return step in map(int, answer["steps"]) if answer["steps"] else not step


def has_right_loss(run, answer):
    tag = run.get("loss_tag")
    if tag is None or tag.startswith("eval"):
        return not answer["losses"]
    loss = float(run["scalars"][tag]["last"])
    return any(
        repr(loss) == repr(right) or math.isclose(loss, right, rel_tol=1e-4) for right in map(float, answer["losses"])
    )


def has_right_reason(run, answer):
    """The labels name a plain exception by its type, and have fewer names than we do."""
    ending = run.get("ending", {})
    reason = ending.get("reason")
    if reason == "exception" and ending["error"]:
        return answer["reason"] == "exception:" + ending["error"].split()[0].rpartition(".")[2]
    return reason is not None and answer["reason"] in (reason, *LABELS.get(reason, ()))


def checks(run, answer):
    yield "the last step and loss, or rightly none", has_right_step(run, answer) and has_right_loss(run, answer)
    if answer["ending"] in ("died", "stopped"):
        yield "the right reason", has_right_reason(run, answer)
    elif answer["ending"] == "finished":
        yield "not called dead", run.get("ending", {}).get("how") not in ("died", "stopped")


def main(folder, part=None):
    right = Counter()
    tried = Counter()
    for answer in map(json.loads, ANSWERS.read_text().splitlines()):
        if part not in (None, answer["part"]):
            continue
        path = Path(folder, answer["file"])
        if not path.exists():
            urlretrieve(
                f"https://raw.githubusercontent.com/{answer['repo']}/{answer['commit']}/{quote(answer['path'])}", path
            )
        for name, is_right in checks(run_of(path), answer):
            tried[answer["part"], name] += 1
            right[answer["part"], name] += is_right
            if not is_right:
                print(f"wrong in {answer['file']}: {name}")
    for part_name, name in sorted(tried):
        print(f"{part_name}: {name}: {right[part_name, name]} of {tried[part_name, name]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
