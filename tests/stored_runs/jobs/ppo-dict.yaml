apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: ppo-dict
spec:
  environment: {factory: "stored_env:Unsorted"}
  algorithm:
    ppo: {batchSize: 256, minibatchSize: 128, epochs: 2, learningRate: 0.01}
  model: {hidden: [16]}
  stop: {updates: 48}
