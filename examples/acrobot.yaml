# PPO with nothing but its defaults.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: acrobot
spec:
  environment: {id: Acrobot-v1}
  algorithm:
    ppo: {}
  evaluation: {everyEnvSteps: 50000, episodes: 30}
  stop: {evaluationReturn: -78, envSteps: 500000}
