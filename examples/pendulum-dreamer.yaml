# DreamerV3 with continuous actions, sized for a CPU.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: pendulum-dreamer
spec:
  environment: {id: Pendulum-v1}
  algorithm:
    dreamerv3:
      size: tiny
      batchSize: 256
      sequenceLength: 16
      worldModelLearningRate: 2e-3
      actorLearningRate: 5e-4
      criticLearningRate: 1e-3
      replayRatio: 24
      gamma: 0.98
  rollout: {replicas: 0}
  evaluation: {everyEnvSteps: 2000, episodes: 30}
  stop: {evaluationReturn: -300, envSteps: 50000}
