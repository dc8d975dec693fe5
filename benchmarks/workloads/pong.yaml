# The image workload: 84x84x4 frames and the Nature CNN.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: speed-pong
spec:
  environment: {id: ALE/Pong-v5}
  algorithm:
    impala: {batchSize: 512, fragmentLength: 32, learningRate: 6e-4, clipRewards: true}
  rollout: {replicas: 1, envsPerWorker: 16}
  stop: {envSteps: 30000}
