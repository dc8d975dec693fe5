# DreamerV3 at size L, with evaluations and frequent checkpoints. Its batch is one sequence, so that the weights, and
# not the activations, decide its memory.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: memory-dreamer
spec:
  environment: {id: CartPole-v1}
  algorithm:
    dreamerv3: {size: L, batchSize: 64, learningStarts: 64, replayRatio: 4}
  rollout: {replicas: 1}
  evaluation: {everyEnvSteps: 32, episodes: 2, maxEpisodeSteps: 20}
  checkpoint: {everySeconds: 1, keep: 1}
  stop: {updates: 4}
