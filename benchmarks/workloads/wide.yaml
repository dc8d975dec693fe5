# A wide PPO network, with a worker, evaluations and frequent checkpoints. Few epochs keep it short on a CPU.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: memory-wide
spec:
  environment: {id: CartPole-v1}
  algorithm:
    ppo: {batchSize: 512, minibatchSize: 256, epochs: 1}
  model: {hidden: [4096, 4096, 4096]}
  rollout: {replicas: 1}
  evaluation: {everyEnvSteps: 512, episodes: 2, maxEpisodeSteps: 20}
  checkpoint: {everySeconds: 1, keep: 1}
  stop: {updates: 8}
