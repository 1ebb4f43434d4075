"""Prometheus's recording and alerting rules."""

from typing import Any

from tfwatchd.core.incidents import Alert

Rule = dict[str, Any]
_WHO = '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }}'
_SUMMARIES = {
    Alert.STALLED: f"{_WHO} makes no progress",
    Alert.STARVED: f"{_WHO} is waiting for input",
    Alert.SLOW: f"{_WHO} has slowed down",
    Alert.DIED: f"{_WHO} has died",
    Alert.NOT_FINITE: f"{_WHO} has diverged",
    Alert.DIVERGED: f"{_WHO} has a loss that stays far above its best",
    Alert.MEMORY: f"{_WHO} will soon run out of memory",
    Alert.DISK: f"{_WHO} will soon fill its disk",
    Alert.TIME_LIMIT: f"{_WHO} is running out of time under Slurm",
    Alert.OVERDUE: f"{_WHO} has stopped saving",
    Alert.GPU_FAULT: "GPU {{ $labels.gpu }} on {{ $labels.instance }} has failed",
    Alert.GPU_IDLE: f"{_WHO} holds a GPU that it does not use",
    Alert.BLIND: "tfwatchd on {{ $labels.instance }} cannot see its source {{ $labels.source }}",
}
_UP = 'up{job="tfwatchd"}'
LIVE = 'state=~"starting|running|waiting|stalled|starved|slow"'
_LOST = "tfwatchd_gpu_lost_seconds_total"
_HAD_JOBS = "last_over_time(instance:tfwatchd_live_runs:sum[1h]) > 0"


def _runbook(anchor: str) -> str:
    """Empty unless the operator has said where the docs are."""
    return "{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#" + anchor + "{{ end }}"


def _alert(name: str, expression: str, lasting: str, severity: str, summary: str) -> Rule:
    annotations = {"summary": summary, "runbook_url": _runbook(name.lower())}
    return {
        "alert": name,
        "expr": expression,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": annotations,
    }


def _relayed(alert: Alert) -> Rule:
    """The daemon has waited already. A missed scrape or its restart must not resolve the alert."""
    active = f'tfwatchd_alert_active{{alert="{alert}"}}'
    held = f"(last_over_time({active}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)"
    silenced = "last_over_time(tfwatchd_alert_silenced[1m])"
    known = '{{ if ne $labels.cause "unknown" }}%s{{ else }}%s{{ end }}'
    summary = _SUMMARIES[alert] + known % (" ({{ $labels.cause }}).", ".")
    expression = f"max without (alert) (({active} or {held}) unless {silenced})"
    # The daemon lowers a guess to a warning. Hosts of a fleet that run an earlier release give no severity.
    severity = f'{{{{ or $labels.severity "{alert.severity}" }}}}'
    rule = _alert(alert.value, expression, "0s", severity, summary)
    rule["annotations"]["runbook_url"] = _runbook(known % ("{{ $labels.cause }}", alert.lower()))
    return rule


def _hung() -> Rule:
    first = '{{ range printf "group:tfwatchd_stopped_first:bottom1{group=%q,user=%q}"'
    first += " $labels.group $labels.user | query }}"
    first += '{{ . | label "instance" }}{{ end }}'
    summary = "Every host of the job {{ $labels.group }} waits for another. The first to stop was " + first + "."
    # The shares add up to 1 only if all of its hosts are scraped: one that is not may be working.
    return _alert("TrainingJobHung", "group:tfwatchd_waiting_share:sum > 0.999", "45s", "critical", summary)


def groups() -> list[Rule]:
    since = "tfwatchd_job_waiting_since_timestamp_seconds"
    recorded = {
        "instance:tfwatchd_live_runs:sum": f"sum by (instance) (tfwatchd_run_state{{{LIVE}}})"
        " or 0 * sum by (instance) (tfwatchd_build_info)",
        "state:tfwatchd_runs:sum": "sum by (state) (tfwatchd_run_state)",
        # Any job can name any group, so only one user's are added up.
        "group:tfwatchd_waiting_share:sum": f"sum by (group, user) (tfwatchd_job_group_share_ratio and {since})",
        # All stop within a step of each other. One whose ranks are all inside a collective only followed.
        "group:tfwatchd_stopped_first:bottom1": "bottomk by (group, user)"
        f" (1, {since} + 3600 * tfwatchd_job_in_collective)",
    }
    # increase() would miss the first value of a new series, which holds all the time that it took to be sure.
    new = f"(({_LOST} unless {_LOST} offset 1m) and on (instance) tfwatchd_build_info offset 1m)"
    minute = "user_cause:tfwatchd_gpu_lost_seconds:increase1m"
    costs = {
        minute: f"sum by (user, alert, cause) (clamp_min({_LOST} - {_LOST} offset 1m, 0) or {new})",
        "user_cause:tfwatchd_gpu_lost_hours:1d": f"sum_over_time({minute}[1d]) / 3600",
    }
    host = "tfwatchd on {{ $labels.instance }}"
    watcher = [
        _alert(
            "TrainingHostDown",
            f"{_HAD_JOBS} unless on (instance) {_UP} == 1",
            "2m",
            "critical",
            "{{ $labels.instance }} had live jobs, and no longer answers.",
        ),
        _alert(
            "TfwatchdDown", f"{_UP} == 0 unless on (instance) {_HAD_JOBS}", "5m", "warning", f"{host} does not answer."
        ),
        _alert("TfwatchdAbsent", f"absent({_UP})", "10m", "warning", "Prometheus has no tfwatchd to scrape."),
        _alert(
            "TfwatchdLoopStuck",
            f"changes(tfwatchd_last_tick_timestamp_seconds[3m]) == 0 and on (instance) {_UP} == 1",
            "2m",
            "warning",
            f"{host} answers, but with old readings.",
        ),
        _alert(
            "TfwatchdCannotDeliver",
            "tfwatchd_receiver_up == 0",
            "10m",
            "warning",
            host + " cannot reach its receiver {{ $labels.receiver }}.",
        ),
        _alert(
            "TfwatchdCannotKeepState", "tfwatchd_state_up == 0", "10m", "warning", f"{host} cannot store its state."
        ),
        _alert(
            "TfwatchdBadSettings",
            "tfwatchd_config_last_reload_successful == 0",
            "10m",
            "warning",
            f"{host} refused its new settings, and would not start with them.",
        ),
    ]

    def records(table: dict[str, str]) -> list[Rule]:
        return [{"record": name, "expr": expression} for name, expression in table.items()]

    return [
        {"name": "tfwatchd-fleet", "rules": [*records(recorded), _hung(), *watcher]},
        {"name": "tfwatchd-costs", "interval": "1m", "rules": records(costs)},
        {"name": "tfwatchd-hosts", "rules": [_relayed(alert) for alert in Alert]},
    ]
