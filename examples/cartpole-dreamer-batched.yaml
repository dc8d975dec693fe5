# DreamerV3 on CartPole as it comes: Gymnasium's own vector environment, with no wrapper.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-dreamer-batched
spec:
  environment: {id: CartPole-v1}
  algorithm:
    dreamerv3:
      size: tiny
      batchSize: 256
      sequenceLength: 16
      worldModelLearningRate: 2e-3
      actorLearningRate: 5e-4
      criticLearningRate: 1e-3
      replayRatio: 24
      gamma: 0.99
      entropyCoefficient: 1e-3
  rollout: {replicas: 0}
  evaluation: {everyEnvSteps: 2000, episodes: 30}
  stop: {evaluationReturn: 485, envSteps: 100000}
