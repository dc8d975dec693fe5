# PPO on Box2D. Needs the box2d extra.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: lunar-lander
spec:
  environment: {id: LunarLander-v3}
  algorithm:
    ppo: {epochs: 5, gamma: 0.995, gaeLambda: 0.98, entropyCoefficient: 0.003, learningRate: 1.5e-3, learningRateSchedule: linear}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 50000, episodes: 30}
  stop: {evaluationReturn: 275, envSteps: 1000000}
