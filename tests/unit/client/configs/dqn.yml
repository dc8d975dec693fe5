CartPole-v1:
  n_timesteps: !!float 8e4
  policy: MlpPolicy
  batch_size: "48"
  train_freq: 16
  gradient_steps: 4
  exploration_fraction: 0.25
  policy_kwargs: "dict(net_arch=[40])"
