# PPO from a clone. It needs a run of hopper-clone.yaml in runs/hopper-clone.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: hopper-fine-tune
spec:
  environment: {id: Hopper-v5}
  algorithm:
    ppo: {batchSize: 4096, gamma: 0.995, learningRate: 3e-4, learningRateSchedule: linear}
  checkpoint:
    resumeFrom: {path: runs/hopper-clone, weightsOnly: true}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 20000, episodes: 10}
  stop: {evaluationReturn: 2800, envSteps: 1000000}
