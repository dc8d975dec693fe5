apiVersion: v2
name: kuberl
description: Reinforcement learning on Kubernetes from one YAML file.
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRD's rules use CEL's optional types.
kubeVersion: ">=1.30.0-0"
