# SAC with nothing but its defaults.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: pendulum-sac
spec:
  environment: {id: Pendulum-v1}
  algorithm:
    sac: {}
  evaluation: {everyEnvSteps: 1000, episodes: 100}
  stop: {evaluationReturn: -160, envSteps: 20000}
