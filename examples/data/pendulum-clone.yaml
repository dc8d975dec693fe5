# Behaviour cloning. To make its dataset:
#   kuberl run examples/pendulum.yaml --output runs/pendulum
#   kuberl record runs/pendulum --episodes 100 --output data/pendulum
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: pendulum-clone
spec:
  environment: {id: Pendulum-v1}
  dataset: {path: data/pendulum}
  algorithm:
    bc: {learningRate: 3e-3, learningRateSchedule: cosine}
  evaluation: {everyUpdates: 1000, episodes: 30}
  stop: {updates: 5000}
