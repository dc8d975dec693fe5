# DreamerV3 from pixels, sized for a CPU.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: catch-dreamer
spec:
  environment: {factory: "catch:Catch"}
  algorithm:
    dreamerv3:
      size: tiny
      batchSize: 256
      sequenceLength: 16
      worldModelLearningRate: 2e-3
      actorLearningRate: 5e-4
      criticLearningRate: 1e-3
      replayRatio: 24
      horizon: 8
      gamma: 0.95
      entropyCoefficient: 3e-3
  rollout: {replicas: 0}
  evaluation: {everyEnvSteps: 2000, episodes: 100}
  stop: {evaluationReturn: 0.9, envSteps: 50000}
