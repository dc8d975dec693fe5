apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: dqn
spec:
  environment:
    id: CartPole-v1
    kwargs:
      max_episode_steps: 100
    wrappers: []
    actionMaskKey: action_mask
    infoMetrics: []
  algorithm:
    dqn:
      batchSize: 32
      fragmentLength: 4
      replay:
        capacity: 2048
        saveInCheckpoints: true
        onDevice: false
        prioritized: true
        alpha: 0.6
        beta: 0.4
      replayRatio: 32.0
      learningStarts: 256
      publishEveryUpdates: 1
      gamma: 0.99
      rewardScale: 1.0
      clipRewards: false
      nStep: 3
      learningRate: 0.01
      maxGradientNorm: 10.0
      tau: 0.05
      double: true
      dueling: true
      exploration:
        initial: 1.0
        final: 0.05
        decayEnvSteps: 20000
        ladderTop: 0.4
        ladderSpan: 7.0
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
    replicas: 0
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
    ranksPerPod: 2
    precision: fp32
    compile: false
    collectiveDeadlineSeconds: 600
  driver:
    resources:
      requests: {}
      limits: {}
  stop:
    updates: 1200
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
