# With its velocities hidden, the pole can be balanced only from memory.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-lstm
spec:
  environment:
    id: CartPole-v1
    wrappers:
      - factory: cartpole_wrappers:hide_velocities
  algorithm:
    ppo: {batchSize: 1024, fragmentLength: 16, minibatchSize: 256, epochs: 8, gamma: 0.98, learningRate: 2e-3, learningRateSchedule: linear}
  model: {recurrent: {type: lstm, size: 64}, hidden: [64]}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 20000, episodes: 30}
  stop: {evaluationReturn: 500, envSteps: 200000}
