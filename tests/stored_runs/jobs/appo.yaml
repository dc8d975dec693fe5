apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: appo
spec:
  environment: {id: CartPole-v1, kwargs: {max_episode_steps: 100}}
  algorithm:
    appo: {batchSize: 128, fragmentLength: 16, learningRate: 0.01}
  model: {hidden: [8], recurrent: {type: gru, size: 8}}
  stop: {updates: 16}
