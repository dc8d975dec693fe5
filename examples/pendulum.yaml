# PPO with continuous actions.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: pendulum
spec:
  environment: {id: Pendulum-v1}
  algorithm:
    ppo: {gamma: 0.95, learningRate: 2e-3, learningRateSchedule: linear}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 50000, episodes: 30}
  stop: {envSteps: 200000}
