# PPO from a clone of a demonstrator that falls after a few hops. To make the clone:
#   kuberl run examples/data/hopper-expert.yaml --output runs/hopper-expert
#   kuberl record runs/hopper-expert --checkpoint milestones/1-4 --explore --episodes 200 --output data/hopper-weak
#   kuberl run examples/data/hopper-clone.yaml --set dataset.path=data/hopper-weak --output runs/hopper-weak
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: hopper-fine-tune
spec:
  environment: {id: Hopper-v5}
  algorithm:
    ppo: {batchSize: 4096, gamma: 0.995, learningRate: 1e-3, learningRateSchedule: linear}
  checkpoint:
    resumeFrom: {path: runs/hopper-weak, weightsOnly: true}
  rollout: {envsPerWorker: 16}
  evaluation: {everyEnvSteps: 20000, episodes: 10}
  stop: {evaluationReturn: 2800, envSteps: 1000000}
