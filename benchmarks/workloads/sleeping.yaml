# The scaling workload: impala.yaml, with one slow environment in each worker.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: speed-sleeping
spec:
  environment: {factory: "sleeping:make", kwargs: {seconds: 0.005}}
  algorithm:
    impala: {batchSize: 2048, fragmentLength: 32, learningRate: 5e-4, gamma: 0.99}
  model: {hidden: [64, 64], activation: tanh}
  rollout: {replicas: 1, envsPerWorker: 1}
  stop: {envSteps: 100000}
