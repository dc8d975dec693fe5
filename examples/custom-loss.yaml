# Your own algorithm. `kuberl submit` ships penalised_ppo.py with it.
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: custom-loss
spec:
  environment: {id: CartPole-v1}
  algorithm:
    custom: {factory: "penalised_ppo:PenalisedPPO", kwargs: {kl_weight: 0.5}}
    ppo: {clipRange: 0.3}
  stop: {meanReturn: 475, envSteps: 500000}
