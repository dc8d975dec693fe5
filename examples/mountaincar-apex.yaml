# Ape-X DDPG, sized for two cores. Some runs never learn to reach the goal, and end with a return near 0. Try another seed.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: mountaincar-apex
spec:
  environment: {id: MountainCarContinuous-v0}
  algorithm:
    ddpg:
      nStep: 5
      tau: 0.02
      exploration: {noise: ornsteinUhlenbeck, scale: 0.5, theta: 0.05}
      replay: {prioritized: true}
      replayRatio: 8
      learningStarts: 10000
  model: {hidden: [64, 64]}
  rollout: {replicas: 1, workersPerPod: 3, envsPerWorker: 4}
  evaluation: {everyEnvSteps: 10000, episodes: 20}
  stop: {evaluationReturn: 92, envSteps: 500000}
