# GKE admits a critical pod outside kube-system only where a quota names its class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: tfwatchd
spec:
  hard: { pods: "100000" }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }
