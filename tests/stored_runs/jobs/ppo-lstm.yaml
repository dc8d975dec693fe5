apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: ppo-lstm
spec:
  environment: {id: Pendulum-v1, kwargs: {max_episode_steps: 20}}
  algorithm:
    ppo: {batchSize: 256, minibatchSize: 128, fragmentLength: 16, epochs: 2, learningRate: 0.01}
  model: {hidden: [8], recurrent: {type: lstm, size: 8}}
  stop: {updates: 16}
