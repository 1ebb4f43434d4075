apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tfwatchd
  labels: { app.kubernetes.io/name: tfwatchd }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: tfwatchd }
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels: { app.kubernetes.io/name: tfwatchd }
    spec:
      # NVML lists the host's pids, and exit statuses come only in the host's network.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      # As NVIDIA's GPU Operator sets a cluster up. With its NRI plugin on there is no such class, so remove this line.
      runtimeClassName: nvidia
      nodeSelector: { nvidia.com/gpu.present: "true" }
      # The Operator, from 26.7, changes this label to move its driver's clients off a node before an upgrade.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"] }]
              - matchExpressions: [{ key: nvidia.com/gpu.deploy.client, operator: DoesNotExist }]
      tolerations: [{ operator: Exists }]
      containers:
        - name: tfwatchd
          image: tfwatchd
          args: [run, --config, /etc/tfwatchd/tfwatchd.toml]
          env: [{ name: NVIDIA_MIG_MONITOR_DEVICES, value: all }]
          ports: [{ name: metrics, containerPort: 9606 }]
          securityContext:
            # Any other container gets a cgroup namespace of its own, which hides the jobs' limits.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: { cpu: 20m, memory: 96Mi }
            limits: { memory: 1Gi }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 30
            timeoutSeconds: 10
          # The node's /etc/passwd is left out: it does not name a pod's users, and may differ among a job's nodes.
          volumeMounts:
            - { name: settings, mountPath: /etc/tfwatchd, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/tfwatchd, readOnly: true }
            - { name: state, mountPath: /var/lib/tfwatchd }
            # What other containers print. The files of each folder may be absolute links into the next.
            - { name: container-logs, mountPath: /var/log/containers, readOnly: true }
            - { name: pod-logs, mountPath: /var/log/pods, readOnly: true }
            - { name: docker-logs, mountPath: /var/lib/docker/containers, readOnly: true }
      volumes:
        - { name: settings, configMap: { name: tfwatchd } }
        - { name: secrets, secret: { secretName: tfwatchd } }
        - { name: state, hostPath: { path: /var/lib/tfwatchd, type: DirectoryOrCreate } }
        - { name: container-logs, hostPath: { path: /var/log/containers, type: DirectoryOrCreate } }
        - { name: pod-logs, hostPath: { path: /var/log/pods, type: DirectoryOrCreate } }
        - { name: docker-logs, hostPath: { path: /var/lib/docker/containers, type: DirectoryOrCreate } }
