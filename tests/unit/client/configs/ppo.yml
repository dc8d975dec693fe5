Acrobot-v1: &shared
  n_envs: 6
  n_timesteps: !!float 3e5
  policy: MlpPolicy
  n_steps: 64
  batch_size: 96
  gae_lambda: 0.9
  learning_rate: lin_7e-4
  clip_range: lin_0.15
Pendulum-v1:
  <<: *shared
  normalize: "{'norm_obs': True, 'norm_reward': True}"
  use_sde: true
  policy_kwargs: "dict(log_std_init=-1, activation_fn=nn.ReLU, ortho_init=print('ran'),
                       net_arch=dict(pi=[48, 48], vf=[48, 48]))"
