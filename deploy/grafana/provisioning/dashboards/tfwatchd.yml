apiVersion: 1
providers:
  - name: tfwatchd
    folder: tfwatchd
    type: file
    options:
      path: /etc/grafana/tfwatchd
