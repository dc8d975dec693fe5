# DDPG, with one update for each step sampled.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: pendulum-ddpg
spec:
  environment: {id: Pendulum-v1}
  algorithm:
    ddpg: {batchSize: 128, replayRatio: 128, gamma: 0.98, tau: 0.01, exploration: {scale: 0.2}}
  model: {hidden: [128, 128]}
  evaluation: {everyEnvSteps: 1000, episodes: 100}
  stop: {evaluationReturn: -160, envSteps: 20000}
