# What kubernetes-evict needs. Give the DaemonSet this serviceAccountName, and let it mount the token.
apiVersion: v1
kind: ServiceAccount
metadata: { name: tfwatchd, namespace: tfwatchd }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: tfwatchd-evict }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: tfwatchd-evict }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tfwatchd-evict }
subjects: [{ kind: ServiceAccount, name: tfwatchd, namespace: tfwatchd }]
