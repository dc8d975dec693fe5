apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole
spec:
  environment:
    id: CartPole-v1
    kwargs: {}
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
      epochs: 10
      gaeLambda: 0.95
      clipRange: 0.2
      clipRangeSchedule: constant
  model:
    hidden:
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
    fragmentDeadlineSeconds: 600
  learner:
    resources:
      requests: {}
      limits: {}
    gpusPerPod: 0
    replicas: 1
    precision: fp32
    collectiveDeadlineSeconds: 600
  driver:
    resources:
      requests: {}
      limits: {}
  stop:
    envSteps: 30000
    meanReturn: 475.0
    requireTarget: false
  evaluation:
    everyEnvSteps: 20000
    episodes: 5
    maxEpisodeSteps: 10000
  checkpoint:
    everySeconds: 60
    keep: 3
  seed: 0
  suspend: false
  backoffLimit: 3
  startDeadlineSeconds: 1800
  progressDeadlineSeconds: 1800
