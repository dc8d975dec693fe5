apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: ddpg
spec:
  environment:
    id: Pendulum-v1
    kwargs:
      max_episode_steps: 20
    wrappers: []
    actionMaskKey: action_mask
    infoMetrics: []
  algorithm:
    ddpg:
      batchSize: 32
      replay:
        capacity: 2048
        saveInCheckpoints: false
        onDevice: false
        prioritized: false
        alpha: 0.6
        beta: 0.4
      replayRatio: 8.0
      learningStarts: 128
      publishEveryUpdates: 1
      gamma: 0.99
      rewardScale: 1.0
      clipRewards: false
      nStep: 1
      learningRate: 0.001
      maxGradientNorm: 10.0
      tau: 0.005
      exploration:
        noise: gaussian
        scale: 0.1
        theta: 0.15
        ladderBottom: 0.1
      twinCritics: true
      policyDelay: 1
      targetNoise: 0.0
      targetNoiseClip: 0.5
  model:
    hidden:
    - 8
    - 8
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
    updates: 16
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
