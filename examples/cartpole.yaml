# The quick start: PPO with its defaults, on a laptop or a cluster.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole
spec:
  environment: {id: CartPole-v1}
  algorithm:
    ppo: {}
  rollout: {replicas: 1}
  evaluation: {everyEnvSteps: 20000, episodes: 20}
  stop: {meanReturn: 475, envSteps: 500000, requireTarget: true}
