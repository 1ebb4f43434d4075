"""Makes the README's picture: the page, as a real TensorFlow job starves beside a daemon on default settings."""

import tempfile
from pathlib import Path

from tests.support import browser, layouts, nvml
from tests.support.rig import REPOSITORY, Rig

with tempfile.TemporaryDirectory() as folder:
    rig = Rig(Path(folder))
    try:
        rig.environment |= nvml.Driver(nvml.build(rig.folder), rig.folder / "driver").environment
        rig.isolate("gpu-07")
        rig.start_daemon(settings="", discover=True)
        job = rig.start_trainer("tf1_queues", prefix=layouts.container(), logdir="/mnt/logs/resnet", step_seconds=0.08)
        rig.wait_for_baseline("resnet")
        rig.watch(60)
        job.do(loader="heavy", loader_seconds=0.4)
        rig.wait_for_alerts(1, 180)
        rig.watch(30)
        with browser.page(900, 620, device_scale_factor=1.5) as page:
            page.goto(f"{rig.url}/#job=/mnt/logs/resnet")
            page.locator(".shade").first.wait_for()
            chart = page.locator("[data-key=charts]").bounding_box()
            clip = {"x": 0, "y": 0, "width": 900, "height": chart["y"] + chart["height"] + 12}
            page.screenshot(path=REPOSITORY / "docs" / "page.png", full_page=True, clip=clip)
    finally:
        rig.close()
