# IMPALA on two CPU ranks.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-impala
spec:
  environment: {id: CartPole-v1}
  algorithm:
    impala: {}
  rollout: {replicas: 2}
  learner: {ranksPerPod: 2}
  evaluation: {everyEnvSteps: 50000, episodes: 20}
  stop: {meanReturn: 475, envSteps: 1000000}
