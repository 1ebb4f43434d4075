route:
  receiver: team
  # Fifty jobs that one mount stalls are one message.
  group_by: [alertname, cause]
  group_wait: 15s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    # So is all that the hosts of one job say.
    - matchers: ['group != ""']
      group_by: [group, user]
      routes:
        # A warning waits for the page that may inhibit it, and a page never waits behind a warning.
        - matchers: ['severity = "warning"']
          group_wait: 60s

inhibit_rules:
  # One host pages. The job's other hosts only follow it: they wait, slow down, or fail in their turn.
  - source_matchers: ['alertname =~ "TrainingStalled|TrainingDied|TrainingJobHung"', 'severity = "critical"', 'group != ""']
    target_matchers:
      - alertname =~ "TrainingStalled|TrainingDied|TrainingSlow|InputStarved|CheckpointOverdue|GpuIdle"
      - severity = "warning"
    equal: [group, user]
  # A host that knows its own fault says more than that all of them wait.
  - source_matchers: ['alertname =~ "TrainingStalled|TrainingDied"', 'severity = "critical"', 'group != ""']
    target_matchers: ['alertname = "TrainingJobHung"']
    equal: [group, user]

receivers:
  - name: team
    webhook_configs:
      - url: https://alerts.example.org/hook
