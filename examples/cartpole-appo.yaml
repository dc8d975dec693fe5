# APPO with its defaults.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-appo
spec:
  environment: {id: CartPole-v1}
  algorithm:
    appo: {}
  evaluation: {everyEnvSteps: 50000, episodes: 20}
  stop: {meanReturn: 475, envSteps: 500000}
