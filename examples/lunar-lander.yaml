# PPO on Box2D. Needs the box2d extra.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: lunar-lander
spec:
  environment: {id: LunarLander-v3}
  algorithm:
    ppo: {batchSize: 4096, epochs: 6, gamma: 0.999, gaeLambda: 0.98, entropyCoefficient: 0.01, learningRate: 2e-3, learningRateSchedule: linear}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 100000, episodes: 20}
  stop: {envSteps: 1000000}
