params:
  seed: 11
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network:
    name: actor_critic
    separate: false
    mlp: {units: [72, 36], activation: elu}
  config:
    name: Hopping Robot
    env_name: rlgpu
    num_actors: 256
    horizon_length: 24
    minibatch_size: 1536
    mini_epochs: 5
    max_epochs: 100
    learning_rate: 2e-4
    lr_schedule: adaptive
    kl_threshold: 0.012
    tau: 0.93
    critic_coef: 3
    truncate_grads: true
    grad_norm: 0.7
    normalize_input: true
    reward_shaper: {scale_value: 0.05}
    bounds_loss_coef: 0.002
    gamma: ${resolve_default:0.99,${...gamma}}
