"""`profile` on a PyTorch trace of 500 MB, beside loading it with `json`."""

import json
import sys
import tempfile

from tests.bench.measure import command, verdict
from tests.support.rig import TFWATCHD


def write(file, size_bytes):
    file.write('{"traceEvents": [\n')
    at = 0
    while file.tell() < size_bytes:
        events = [{"cat": "user_annotation", "name": f"ProfilerStep#{at // 20_000}", "ts": at, "dur": 20_000}]
        for op in range(1000):
            link = {"External id": at + op + 1, "device": 0}
            events += [
                {"cat": "cpu_op", "name": f"aten::op{op % 200}", "ts": at + 20 * op, "dur": 8, "args": link},
                {"cat": "kernel", "name": f"kernel{op % 300}<float>", "ts": at + 20 * op, "dur": 15, "args": link},
            ]
        file.writelines(json.dumps({"ph": "X", "pid": 1, "tid": e["cat"] == "kernel", **e}) + ",\n" for e in events)
        at += 20_000
    file.write("{}]}")
    file.flush()


def main():
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        write(file, 500e6)
        ours = command(TFWATCHD, "profile", file.name, "--json")
        peer = command(sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", file.name)
    assert len(json.loads(ours.output)["ops"]) == 200
    print(f"a 500 MB trace: profile {ours}; json.load alone {peer}")
    yield verdict("memory, in GB", ours.peak_bytes / 1e9, 1)
