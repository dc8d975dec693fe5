apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: ppo
spec:
  environment: {id: CartPole-v1, kwargs: {max_episode_steps: 100}}
  algorithm:
    ppo: {batchSize: 256, minibatchSize: 128, epochs: 2, learningRate: 0.003}
  model: {hidden: [8, 8]}
  evaluation: {everyEnvSteps: 512, episodes: 2}
  stop: {updates: 16}
