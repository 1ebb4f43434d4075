from tfwatchd.notify.notice import Notice


def notice(number=1, run=None, alert="TrainingStalled", cause="storage_hang", started=1000.0, ended=None, **labels):
    run = f"/runs/{number}" if run is None else run
    labels = {"alertname": alert, "severity": "critical", "cause": cause, "run": run, "host": "gpu-07", **labels}
    evidence = f"at rest for 30 s; 5 min of work is unsaved since {run}/model.pt."
    return Notice(f"id-{number}", labels, f"{run} makes no progress.", evidence, "Restore the mount.", started, ended)
