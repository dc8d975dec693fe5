apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: curriculum
spec:
  environment: {id: CartPole-v1}
  algorithm: {ppo: {}}
  callbacks:
    - {factory: "curriculum:weaker_motor", kwargs: {mastery: 300, least_force: 3}}
  stop: {envSteps: 300000}
