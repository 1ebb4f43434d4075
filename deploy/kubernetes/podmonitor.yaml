apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tfwatchd
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: tfwatchd }
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      authorization:
        credentials: { name: tfwatchd, key: scrape-token }
      relabelings:
        - { action: replace, targetLabel: job, replacement: tfwatchd }
        - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name] }
        # These are to name a job's pod, not the daemon's own.
        - { action: labeldrop, regex: pod|container }
