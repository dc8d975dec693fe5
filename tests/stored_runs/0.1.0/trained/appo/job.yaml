apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: appo
spec:
  environment:
    id: CartPole-v1
    kwargs:
      max_episode_steps: 100
    wrappers: []
    actionMaskKey: action_mask
    infoMetrics: []
  algorithm:
    appo:
      learningRate: 0.01
      learningRateSchedule: constant
      gamma: 0.99
      entropyCoefficient: 0.01
      entropyCoefficientSchedule: constant
      valueCoefficient: 0.5
      maxGradientNorm: 0.5
      normalizeAdvantages: true
      normalizeValues: true
      rewardScale: 1.0
      clipRewards: false
      batchSize: 128
      fragmentLength: 16
      vtraceLambda: 1.0
      rhoClip: 1.0
      traceClip: 1.0
      maxPolicyLag: 16
      epochs: 2
      clipRange: 0.2
      klCoefficient: 0.1
      targetUpdateEveryBatches: 2
  model:
    hidden:
    - 8
    initialStd: 1.0
    normalizeObservations: true
    imageEncoder: auto
    recurrent:
      type: gru
      size: 8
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
