apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: ddpg
spec:
  environment: {id: Pendulum-v1, kwargs: {max_episode_steps: 20}}
  algorithm:
    ddpg: {batchSize: 32, learningStarts: 128, replayRatio: 8, twinCritics: true, replay: {capacity: 2048}}
  model: {hidden: [8, 8]}
  stop: {updates: 16}
