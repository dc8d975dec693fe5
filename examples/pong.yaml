# IMPALA from pixels, on one GPU. Needs the atari extra. The budget is 40 million frames.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: pong
spec:
  environment: {id: ALE/Pong-v5}
  algorithm:
    impala: {batchSize: 512, fragmentLength: 32, learningRate: 6e-4, learningRateSchedule: linear, clipRewards: true}
  rollout: {replicas: 4, envsPerWorker: 16}
  learner: {gpusPerPod: 1}
  stop: {meanReturn: 18, envSteps: 10000000}
