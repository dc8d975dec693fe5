apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: dreamerv3
spec:
  environment: {id: Pendulum-v1, kwargs: {max_episode_steps: 20}}
  algorithm:
    dreamerv3:
      size: tiny
      batchSize: 64
      sequenceLength: 8
      horizon: 3
      learningStarts: 256
      replayRatio: 8
      worldModelLearningRate: 0.001
      actorLearningRate: 0.001
      criticLearningRate: 0.001
      replay: {capacity: 2048, saveInCheckpoints: true}
  stop: {updates: 8}
