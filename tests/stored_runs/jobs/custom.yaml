apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: custom
spec:
  environment: {id: Pendulum-v1, kwargs: {max_episode_steps: 20}}
  algorithm:
    custom: {factory: "stored_algorithm:PredictingPPO", kwargs: {weight: 0.5}}
    ppo: {batchSize: 256, minibatchSize: 128, epochs: 2, learningRate: 0.01}
  model: {hidden: [8, 8]}
  stop: {updates: 16}
