apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: impala
spec:
  environment: {id: CartPole-v1, kwargs: {max_episode_steps: 100}}
  algorithm:
    impala: {batchSize: 128, fragmentLength: 16, learningRate: 0.01, normalizeValues: false}
  model: {hidden: [8, 8]}
  stop: {updates: 16}
