# Offline RL, on the episodes of weak and strong policies. To make its dataset:
#   kuberl run examples/data/hopper-expert.yaml --output runs/hopper-expert
#   kuberl record runs/hopper-expert --episodes 400 --explore --output data/hopper-mixed \
#     --checkpoint milestones/1-2 --checkpoint milestones/1-3 --checkpoint milestones/1-4 --checkpoint best
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: hopper-iql
spec:
  environment: {id: Hopper-v5}
  dataset: {path: data/hopper-mixed}
  algorithm:
    iql: {rewardScale: 0.3, learningRate: 1e-3, learningRateSchedule: cosine}
  model: {hidden: [128, 128]}
  stop: {updates: 20000}
