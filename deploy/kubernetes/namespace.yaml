apiVersion: v1
kind: Namespace
metadata:
  name: tfwatchd
  labels:
    pod-security.kubernetes.io/enforce: privileged
