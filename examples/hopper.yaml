# PPO on MuJoCo. Needs the mujoco extra.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: hopper
spec:
  environment: {id: Hopper-v4}
  algorithm:
    ppo: {batchSize: 4096, gamma: 0.995, learningRate: 1e-3, learningRateSchedule: linear}
  model: {initialStd: 0.6}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 50000, episodes: 10}
  stop: {evaluationReturn: 2800, envSteps: 1000000}
