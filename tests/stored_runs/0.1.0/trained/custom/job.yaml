apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: custom
spec:
  environment:
    id: Pendulum-v1
    kwargs:
      max_episode_steps: 20
    wrappers: []
    actionMaskKey: action_mask
    infoMetrics: []
  algorithm:
    ppo:
      learningRate: 0.01
      learningRateSchedule: constant
      gamma: 0.99
      entropyCoefficient: 0.0
      entropyCoefficientSchedule: constant
      valueCoefficient: 0.5
      maxGradientNorm: 0.5
      normalizeAdvantages: true
      normalizeValues: true
      rewardScale: 1.0
      clipRewards: false
      batchSize: 256
      minibatchSize: 128
      epochs: 2
      gaeLambda: 0.95
      clipRange: 0.2
      clipRangeSchedule: constant
      overlap: false
    custom:
      factory: stored_algorithm:PredictingPPO
      kwargs:
        weight: 0.5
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
