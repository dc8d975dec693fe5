apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: streaming
spec:
  environment: {factory: "wide_observations:Wide"}
  dataset: {path: data}
  algorithm:
    bc: {bufferSteps: 10000, replayRatio: 1}
  stop: {updates: 1000}
