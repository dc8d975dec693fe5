# Double, dueling, 3-step DQN.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-dqn
spec:
  environment: {id: CartPole-v1}
  algorithm:
    dqn: {batchSize: 128, replayRatio: 32, tau: 0.02, exploration: {decayEnvSteps: 10000}}
  model: {hidden: [128, 128]}
  evaluation: {everyEnvSteps: 4000, episodes: 30}
  stop: {evaluationReturn: 500, envSteps: 100000}
