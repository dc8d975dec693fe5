apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: dreamerv3
spec:
  environment:
    id: Pendulum-v1
    kwargs:
      max_episode_steps: 20
    wrappers: []
    actionMaskKey: action_mask
    infoMetrics: []
  algorithm:
    dreamerv3:
      batchSize: 64
      replay:
        capacity: 2048
        saveInCheckpoints: true
        onDevice: false
      replayRatio: 8.0
      learningStarts: 256
      publishEveryUpdates: 1
      gamma: 0.997
      rewardScale: 1.0
      clipRewards: false
      size: tiny
      sequenceLength: 8
      horizon: 3
      returnLambda: 0.95
      worldModelLearningRate: 0.001
      actorLearningRate: 0.001
      criticLearningRate: 0.001
      entropyCoefficient: 0.0003
  model:
    initialStd: 1.0
    normalizeObservations: true
    imageEncoder: auto
  rollout:
    resources:
      requests: {}
      limits: {}
    gpusPerPod: 0
    replicas: 1
    workersPerPod: 1
    envsPerWorker: 8
    maxRestarts: 3
    waitDeadlineSeconds: 600
    stepDeadlineSeconds: 600
  learner:
    resources:
      requests: {}
      limits: {}
    gpusPerPod: 0
    replicas: 1
    precision: fp32
    compile: false
    collectiveDeadlineSeconds: 600
  driver:
    resources:
      requests: {}
      limits: {}
  stop:
    updates: 8
    requireTarget: false
  callbacks: []
  checkpoint:
    everySeconds: 60
    keep: 3
    pauseAfterSeconds: 300
  seed: 0
  suspend: false
  backoffLimit: 3
  startDeadlineSeconds: 1800
  placementDeadlineSeconds: 120
  progressDeadlineSeconds: 1800
