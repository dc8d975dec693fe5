# Tunes four of PPO's settings. Poor trials are stopped early, and the best three run again on fresh seeds.
apiVersion: kuberl.dev/v1alpha1
kind: RLExperiment
metadata:
  name: pendulum-search
spec:
  template:
    spec:
      environment: {id: Pendulum-v1}
      algorithm:
        ppo: {batchSize: 2048, minibatchSize: 256}
      rollout: {replicas: 0, envsPerWorker: 32}
      evaluation: {everyEnvSteps: 1e6, episodes: 50}
      stop: {envSteps: 81920}
  objective: {metric: evaluationReturn, goal: maximize}
  parameters:
    - {path: algorithm.ppo.learningRate, logUniform: {min: 1e-5, max: 1e-1}}
    - {path: algorithm.ppo.gamma, uniform: {min: 0.5, max: 0.999}}
    - {path: algorithm.ppo.entropyCoefficient, logUniform: {min: 1e-5, max: 1}}
    - {path: algorithm.ppo.epochs, integer: {min: 1, max: 15}}
  search: {tpe: {}}
  trials: 24
  parallelism: 2
  # At half as many steps, several of the best settings still score like a random player.
  pruning: {minEnvSteps: 40960, reductionFactor: 3}
  confirm: {top: 3, seeds: 3}
