# A demonstrator for the other Hopper jobs here. Its milestones are the weaker ones. Needs the mujoco extra.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: hopper-expert
spec:
  environment: {id: Hopper-v5}
  algorithm:
    ppo: {batchSize: 4096, gamma: 0.995, learningRate: 1e-3, learningRateSchedule: linear}
  model: {initialStd: 0.6}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 50000, episodes: 10}
  checkpoint: {keepEveryEnvSteps: 50000}
  stop: {evaluationReturn: 3300, envSteps: 1000000}
