"""A loop that logs by hand, to where the plan's `logs_to` says: "print", "bar", "file", "held_table" or "table".

It starts at once, since it loads no framework unless the plan names one in `imports`.
"""

import importlib
import itertools
import os
import sys

import harness

plan, steps = harness.plan(), harness.Steps()
for name in plan.get("imports", ()):
    importlib.import_module(name)
os.makedirs(steps.logdir, exist_ok=True)
held = {"file": "train.log", "held_table": "training.log"}
files = {kind: open(f"{steps.logdir}/{name}", "w", 1) for kind, name in held.items() if kind in plan["logs_to"]}  # noqa: SIM115
for step in itertools.count(1):
    harness.burn(0.003)
    going, loss = steps.compute(), steps.loss(1 / step)
    line, row = f"{plan.get('prefix', '')}step {step} | loss {loss:.4f}", "step,loss\n" * (step == 1) + f"{step},{loss}"
    if "print" in plan["logs_to"] and not harness.rank():
        print(line, flush=True)
    if "bar" in plan["logs_to"]:
        print(f"\r  1%|#   | {step}/90000 [00:10<11:30, 20.00it/s]", end="", file=sys.stderr, flush=True)
    for kind, file in files.items():
        print(line if kind == "file" else row, file=file)
    if "table" in plan["logs_to"]:
        with open(f"{steps.logdir}/metrics.csv", "a") as file:
            print(row, file=file)
    if not going:
        break
