# Written by make deploy, from deploy/rules.py.
groups:
- name: tfwatchd-fleet
  rules:
  - record: instance:tfwatchd_live_runs:sum
    expr: sum by (instance) (tfwatchd_run_state{state=~"starting|running|waiting|stalled|starved|slow"}) or 0 * sum by (instance) (tfwatchd_build_info)
  - record: state:tfwatchd_runs:sum
    expr: sum by (state) (tfwatchd_run_state)
  - record: group:tfwatchd_waiting_share:sum
    expr: sum by (group, user) (tfwatchd_job_group_share_ratio and tfwatchd_job_waiting_since_timestamp_seconds)
  - record: group:tfwatchd_stopped_first:bottom1
    expr: bottomk by (group, user) (1, tfwatchd_job_waiting_since_timestamp_seconds + 3600 * tfwatchd_job_in_collective)
  - alert: TrainingJobHung
    expr: group:tfwatchd_waiting_share:sum > 0.999
    for: 45s
    labels:
      severity: critical
    annotations:
      summary: Every host of the job {{ $labels.group }} waits for another. The first to stop was {{ range printf "group:tfwatchd_stopped_first:bottom1{group=%q,user=%q}" $labels.group $labels.user | query }}{{ . | label "instance" }}{{ end }}.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#trainingjobhung{{ end }}'
  - alert: TrainingHostDown
    expr: last_over_time(instance:tfwatchd_live_runs:sum[1h]) > 0 unless on (instance) up{job="tfwatchd"} == 1
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }} had live jobs, and no longer answers.'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#traininghostdown{{ end }}'
  - alert: TfwatchdDown
    expr: up{job="tfwatchd"} == 0 unless on (instance) last_over_time(instance:tfwatchd_live_runs:sum[1h]) > 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: tfwatchd on {{ $labels.instance }} does not answer.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#tfwatchddown{{ end }}'
  - alert: TfwatchdAbsent
    expr: absent(up{job="tfwatchd"})
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Prometheus has no tfwatchd to scrape.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#tfwatchdabsent{{ end }}'
  - alert: TfwatchdLoopStuck
    expr: changes(tfwatchd_last_tick_timestamp_seconds[3m]) == 0 and on (instance) up{job="tfwatchd"} == 1
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: tfwatchd on {{ $labels.instance }} answers, but with old readings.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#tfwatchdloopstuck{{ end }}'
  - alert: TfwatchdCannotDeliver
    expr: tfwatchd_receiver_up == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: tfwatchd on {{ $labels.instance }} cannot reach its receiver {{ $labels.receiver }}.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#tfwatchdcannotdeliver{{ end }}'
  - alert: TfwatchdCannotKeepState
    expr: tfwatchd_state_up == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: tfwatchd on {{ $labels.instance }} cannot store its state.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#tfwatchdcannotkeepstate{{ end }}'
  - alert: TfwatchdBadSettings
    expr: tfwatchd_config_last_reload_successful == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: tfwatchd on {{ $labels.instance }} refused its new settings, and would not start with them.
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#tfwatchdbadsettings{{ end }}'
- name: tfwatchd-costs
  interval: 1m
  rules:
  - record: user_cause:tfwatchd_gpu_lost_seconds:increase1m
    expr: sum by (user, alert, cause) (clamp_min(tfwatchd_gpu_lost_seconds_total - tfwatchd_gpu_lost_seconds_total offset 1m, 0) or ((tfwatchd_gpu_lost_seconds_total unless tfwatchd_gpu_lost_seconds_total offset 1m) and on (instance) tfwatchd_build_info offset 1m))
  - record: user_cause:tfwatchd_gpu_lost_hours:1d
    expr: sum_over_time(user_cause:tfwatchd_gpu_lost_seconds:increase1m[1d]) / 3600
- name: tfwatchd-hosts
  rules:
  - alert: TrainingStalled
    expr: max without (alert) ((tfwatchd_alert_active{alert="TrainingStalled"} or (last_over_time(tfwatchd_alert_active{alert="TrainingStalled"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "critical" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} makes no progress{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}trainingstalled{{ end }}{{ end }}'
  - alert: InputStarved
    expr: max without (alert) ((tfwatchd_alert_active{alert="InputStarved"} or (last_over_time(tfwatchd_alert_active{alert="InputStarved"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} is waiting for input{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}inputstarved{{ end }}{{ end }}'
  - alert: TrainingSlow
    expr: max without (alert) ((tfwatchd_alert_active{alert="TrainingSlow"} or (last_over_time(tfwatchd_alert_active{alert="TrainingSlow"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} has slowed down{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}trainingslow{{ end }}{{ end }}'
  - alert: TrainingDied
    expr: max without (alert) ((tfwatchd_alert_active{alert="TrainingDied"} or (last_over_time(tfwatchd_alert_active{alert="TrainingDied"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "critical" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} has died{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}trainingdied{{ end }}{{ end }}'
  - alert: LossNotFinite
    expr: max without (alert) ((tfwatchd_alert_active{alert="LossNotFinite"} or (last_over_time(tfwatchd_alert_active{alert="LossNotFinite"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "critical" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} has diverged{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}lossnotfinite{{ end }}{{ end }}'
  - alert: LossDiverged
    expr: max without (alert) ((tfwatchd_alert_active{alert="LossDiverged"} or (last_over_time(tfwatchd_alert_active{alert="LossDiverged"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} has a loss that stays far above its best{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}lossdiverged{{ end }}{{ end }}'
  - alert: OutOfMemorySoon
    expr: max without (alert) ((tfwatchd_alert_active{alert="OutOfMemorySoon"} or (last_over_time(tfwatchd_alert_active{alert="OutOfMemorySoon"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} will soon run out of memory{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}outofmemorysoon{{ end }}{{ end }}'
  - alert: DiskFullSoon
    expr: max without (alert) ((tfwatchd_alert_active{alert="DiskFullSoon"} or (last_over_time(tfwatchd_alert_active{alert="DiskFullSoon"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} will soon fill its disk{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}diskfullsoon{{ end }}{{ end }}'
  - alert: TimeLimitSoon
    expr: max without (alert) ((tfwatchd_alert_active{alert="TimeLimitSoon"} or (last_over_time(tfwatchd_alert_active{alert="TimeLimitSoon"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} is running out of time under Slurm{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}timelimitsoon{{ end }}{{ end }}'
  - alert: CheckpointOverdue
    expr: max without (alert) ((tfwatchd_alert_active{alert="CheckpointOverdue"} or (last_over_time(tfwatchd_alert_active{alert="CheckpointOverdue"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} has stopped saving{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}checkpointoverdue{{ end }}{{ end }}'
  - alert: GpuFault
    expr: max without (alert) ((tfwatchd_alert_active{alert="GpuFault"} or (last_over_time(tfwatchd_alert_active{alert="GpuFault"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "critical" }}'
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has failed{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}gpufault{{ end }}{{ end }}'
  - alert: GpuIdle
    expr: max without (alert) ((tfwatchd_alert_active{alert="GpuIdle"} or (last_over_time(tfwatchd_alert_active{alert="GpuIdle"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: '{{ or $labels.run (printf "process %s" $labels.pid) }} on {{ $labels.instance }} holds a GPU that it does not use{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}'
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}gpuidle{{ end }}{{ end }}'
  - alert: WatcherBlind
    expr: max without (alert) ((tfwatchd_alert_active{alert="WatcherBlind"} or (last_over_time(tfwatchd_alert_active{alert="WatcherBlind"}[10m]) unless on (instance) tfwatchd_last_tick_timestamp_seconds)) unless last_over_time(tfwatchd_alert_silenced[1m]))
    for: 0s
    labels:
      severity: '{{ or $labels.severity "warning" }}'
    annotations:
      summary: tfwatchd on {{ $labels.instance }} cannot see its source {{ $labels.source }}{{ if ne $labels.cause "unknown" }} ({{ $labels.cause }}).{{ else }}.{{ end }}
      runbook_url: '{{ with $externalLabels.tfwatchd_docs }}{{ . }}/runbook.md#{{ if ne $labels.cause "unknown" }}{{ $labels.cause }}{{ else }}watcherblind{{ end }}{{ end }}'
