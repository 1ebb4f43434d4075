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

inhibit_rules:
  # Ten minutes into a hang each host says so too. A host that knows a cause of its own is still heard.
  - source_matchers: ['alertname =~ "TrainingJobHung|TrainingStalled"', 'group != ""', 'cause != "collective_hang"']
    target_matchers: ['alertname = "TrainingStalled"', 'cause = "collective_hang"']
    equal: [group, user]

receivers:
  - name: team
    webhook_configs:
      - url: https://alerts.example.org/hook
