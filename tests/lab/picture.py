"""Makes the README's picture: the first screen, beside real processes and a daemon on default settings."""

import tempfile
from pathlib import Path

from tests.support import browser, nvml
from tests.support.rig import REPOSITORY, Rig

# Each job's script, its folder and its plan. They resume from checkpoints, so that a few minutes show them far along.
JOBS = [
    ("pretrain.py", "gpt-small", {"first": 41_200, "total": 60_000, "step_seconds": 0.6, "last_loss": 2.9}),
    ("train.py", "resnet50", {"first": 7_400, "total": 25_000, "step_seconds": 0.16, "last_loss": 1.3}),
    ("finetune.py", "whisper", {"first": 3_900, "total": 5_000, "step_seconds": 0.8, "last_loss": 0.3}),
    ("main.py", "vit-base", {"first": 12_100, "total": 30_000, "step_seconds": 0.25, "last_loss": 1.7}),
    ("sft.py", "llama-sft", {"first": 8_900, "total": 20_000, "dies_after": 8_990, "step_seconds": 0.5}),
    ("distill.py", "bert-tiny", {"first": 9_800, "total": 10_000, "step_seconds": 0.15}),
]

with tempfile.TemporaryDirectory() as folder:
    rig = Rig(Path(folder))
    try:
        driver = nvml.Driver(nvml.build(rig.folder), rig.folder / "driver")
        driver.set("driver", count=len(JOBS))
        rig.environment |= driver.environment | {"PYTHONPATH": str(REPOSITORY)}
        rig.isolate("gpu-07")
        rig.start_daemon(settings="", discover=True, seconds=120)
        jobs = {
            name: rig.start_trainer("counted_loop", name, alias=script, logs_to="print", noise=0.05, gpu=gpu, **plan)
            for gpu, (script, name, plan) in enumerate(JOBS)
        }
        rig.wait_for_alerts(1, 180)
        jobs["vit-base"].do(loader="hang")
        rig.wait_for_alerts(2, 180)
        with browser.page(1100, 700, device_scale_factor=1.5) as page:
            page.goto(rig.url)
            browser.shows(page, "TrainingStalled", ".incident")
            incidents = page.locator("[data-key='Incidents.']").bounding_box()
            clip = {"x": 0, "y": 0, "width": 1100, "height": incidents["y"] + incidents["height"] + 20}
            page.screenshot(path=REPOSITORY / "docs" / "page.png", full_page=True, clip=clip)
    finally:
        rig.close()
