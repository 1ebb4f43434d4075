global:
  scrape_interval: 15s
  evaluation_interval: 15s
  # Where your copy of the docs is, for the alerts' runbook links.
  # external_labels:
  #   tfwatchd_docs: https://git.example.org/tfwatchd/blob/main/docs

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # The rules and dashboards go by this name.
  - job_name: tfwatchd
    # For hosts that listen beyond loopback:
    # scheme: https
    # tls_config: { ca_file: ca.pem }
    # authorization: { credentials_file: scrape-token }
    file_sd_configs:
      - files: [targets.yml]
