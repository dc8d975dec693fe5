# A teacher for cartpole-student.yaml. It sees the velocities.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-teacher
spec:
  environment:
    id: CartPole-v1
    wrappers:
      - factory: cartpole_parts:split
  algorithm:
    ppo: {}
  evaluation: {everyEnvSteps: 20000, episodes: 30}
  stop: {envSteps: 100000}
