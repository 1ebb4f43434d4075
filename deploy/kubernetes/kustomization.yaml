apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tfwatchd
resources: [namespace.yaml, quota.yaml, daemonset.yaml, podmonitor.yaml, prometheusrule.yaml]
configMapGenerator:
  - name: tfwatchd
    files: [tfwatchd.toml]
images:
  # No image is published: build deploy/Containerfile, and name yours here.
  - name: tfwatchd
    newName: registry.example.org/tfwatchd
    newTag: "0.2.0"
