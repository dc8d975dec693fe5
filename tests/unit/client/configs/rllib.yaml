lander-ppo:
  env: LunarLander-v3
  run: PPO
  stop: {env_runners/episode_return_mean: 220, timesteps_total: 750000, training_iteration: 400}
  config:
    framework: torch
    gamma: 0.995
    lr: 4e-4
    lambda: 0.97
    num_workers: 3
    num_envs_per_worker: 4
    num_gpus: 1
    train_batch_size: 3072
    sgd_minibatch_size: 256
    num_sgd_iter: 7
    kl_coeff: 0.4
    entropy_coeff: {grid_search: [0.0, 0.01]}
    observation_filter: MeanStdFilter
    model: {fcnet_hiddens: [96, 96], fcnet_activation: swish, use_lstm: true, lstm_cell_size: 48}
hill-apex:
  env: MountainCarContinuous-v0
  run: APEX_DDPG
  config:
    num_workers: 6
    n_step: 4
    tau: 2.5
    target_network_update_freq: 30000
    exploration_config: {type: OrnsteinUhlenbeckNoise, ou_base_scale: 0.9, ou_sigma: 0.3}
