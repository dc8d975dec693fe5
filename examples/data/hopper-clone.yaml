# Behaviour cloning. To make its dataset:
#   kuberl run examples/data/hopper-expert.yaml --output runs/hopper-expert
#   kuberl record runs/hopper-expert --episodes 100 --explore --output data/hopper
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: hopper-clone
spec:
  environment: {id: Hopper-v5}
  dataset: {path: data/hopper}
  algorithm:
    bc: {learningRate: 3e-3, learningRateSchedule: cosine}
  stop: {updates: 10000}
