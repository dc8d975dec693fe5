apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: dqn
spec:
  environment: {id: CartPole-v1, kwargs: {max_episode_steps: 100}}
  algorithm:
    dqn:
      batchSize: 32
      fragmentLength: 4
      learningStarts: 256
      replayRatio: 32
      learningRate: 0.01
      tau: 0.05
      replay: {capacity: 2048, prioritized: true, saveInCheckpoints: true}
  model: {hidden: [8, 8], normalizeObservations: true}
  rollout: {replicas: 0}
  learner: {ranksPerPod: 2}
  stop: {updates: 1200}
