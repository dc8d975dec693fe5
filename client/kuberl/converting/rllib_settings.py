"""The names that RLlib's settings have had, and their defaults.

The defaults are those of Ray 2.60, or of 2.7 for the algorithms that it no longer has. Where its two API stacks differ
they are the old stack's, for which the YAML files were written, and `NEW_STACK_DEFAULTS` has the others.
"""

from typing import Any

RENAMED = {
    "num_rollout_workers": "num_env_runners",
    "num_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_learner_workers": "num_learners",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "sample_batch_size": "rollout_fragment_length",
    "sgd_minibatch_size": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "lambda_": "lambda",
    "_enable_new_api_stack": "enable_rl_module_and_learner",
    "_enable_learner_api": "enable_rl_module_and_learner",
    "model_config": "model",
    "_model_config_dict": "model",
    "vf_share_layers": "model.vf_share_layers",
    "policy_model": "policy_model_config",
    "Q_model": "q_model_config",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "replay_buffer_config.learning_starts": "num_steps_sampled_before_learning_starts",
    "buffer_size": "replay_buffer_config.capacity",
    "prioritized_replay": "replay_buffer_config.prioritized_replay",
    "replay_buffer_config.prioritized_replay_alpha": "replay_buffer_config.alpha",
    "replay_buffer_config.prioritized_replay_beta": "replay_buffer_config.beta",
    "prioritized_replay_alpha": "replay_buffer_config.alpha",
    "prioritized_replay_beta": "replay_buffer_config.beta",
    "exploration_final_eps": "exploration_config.final_epsilon",
}
NEW_STACK_SETTINGS = ("model_config", "_model_config_dict", "train_batch_size_per_learner", "alpha_lr")

_ON_POLICY = {"num_env_runners": 2, "model.fcnet_hiddens": [256, 256]}
_IMPALA = _ON_POLICY | {
    "lr": 5e-4,
    "grad_clip": 40,
    "train_batch_size": 500,
    "rollout_fragment_length": 50,
    "vf_loss_coeff": 0.5,
    "vtrace": True,
    "num_epochs": 1,
    "model.vf_share_layers": True,
}
_REPLAY = {
    "num_env_runners": 0,
    "n_step": 1,
    "train_batch_size": 256,
    "target_network_update_freq": 0,
    "num_steps_sampled_before_learning_starts": 1500,
    "replay_buffer_config.type": "MultiAgentPrioritizedReplayBuffer",
    "replay_buffer_config.capacity": 50_000,
}
_DQN = _REPLAY | {
    "lr": 5e-4,
    "grad_clip": 40,
    "tau": 1,
    "train_batch_size": 32,
    "target_network_update_freq": 500,
    "num_steps_sampled_before_learning_starts": 1000,
    "hiddens": [256],
    "model.fcnet_hiddens": [256, 256],
    "model.fcnet_activation": "tanh",
    "exploration_config.type": "EpsilonGreedy",
    "exploration_config.final_epsilon": 0.02,
    "exploration_config.epsilon_timesteps": 10_000,
}
_DDPG = _REPLAY | {
    "tau": 0.002,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "actor_hiddens": [400, 300],
    "critic_hiddens": [400, 300],
    "actor_hidden_activation": "relu",
    "critic_hidden_activation": "relu",
    "l2_reg": 1e-6,
    "policy_delay": 1,
    "exploration_config.type": "OrnsteinUhlenbeckNoise",
}
_APEX = {
    "n_step": 3,
    "num_env_runners": 32,
    "train_batch_size": 512,
    "rollout_fragment_length": 50,
    "training_intensity": 1,
    "target_network_update_freq": 500_000,
    "num_steps_sampled_before_learning_starts": 50_000,
    "replay_buffer_config.capacity": 2_000_000,
}
DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO": _ON_POLICY
    | {
        "lr": 5e-5,
        "lambda": 1.0,
        "clip_param": 0.3,
        "num_epochs": 30,
        "train_batch_size": 4000,
        "minibatch_size": 128,
        "vf_loss_coeff": 1.0,
        "vf_clip_param": 10,
        "kl_coeff": 0.2,
        "model.vf_share_layers": False,
    },
    "IMPALA": _IMPALA,
    "APPO": _IMPALA | {"clip_param": 0.4, "use_kl_loss": False, "kl_coeff": 1.0, "kl_target": 0.01},
    "DQN": _DQN,
    "APEX": _DQN | _APEX | {"exploration_config.type": "PerWorkerEpsilonGreedy"},
    "DDPG": _DDPG,
    "APEX_DDPG": _DDPG | _APEX | {"exploration_config.type": "PerWorkerOrnsteinUhlenbeckNoise"},
    "TD3": _DDPG
    | {
        "twin_q": True,
        "policy_delay": 2,
        "smooth_target_policy": True,
        "l2_reg": 0,
        "tau": 0.005,
        "train_batch_size": 100,
        "num_steps_sampled_before_learning_starts": 10_000,
        "replay_buffer_config.type": "MultiAgentReplayBuffer",
        "replay_buffer_config.capacity": 1_000_000,
        "exploration_config.type": "GaussianNoise",
        "exploration_config.random_timesteps": 10_000,
        "exploration_config.final_scale": 1,
    },
    "SAC": _REPLAY
    | {"tau": 0.005, "actor_lr": 3e-4, "critic_lr": 3e-4, "alpha_lr": 3e-4, "replay_buffer_config.capacity": 1_000_000},
    "DreamerV3": {
        "num_env_runners": 0,
        "model_size": "XS",
        "training_ratio": 1024,
        "batch_size_B": 16,
        "batch_length_T": 64,
    },
}
NEW_STACK_DEFAULTS: dict[str, dict[str, Any]] = {
    "APPO": {
        "target_network_update_freq": 2,
        "circular_buffer_num_batches": 8,
        "circular_buffer_iterations_per_batch": 2,
        "model.vf_share_layers": False,
    },
    "DQN": {"epsilon": [[0, 1.0], [10_000, 0.05]], "hiddens": None},
    "SAC": {"actor_lr": 3e-5, "model.fcnet_activation": "tanh", "model.fusionnet_hiddens": [256, 256]},
}
# The defaults of each class that `exploration_config.type` can name.
_NOISE = {"random_timesteps": 1000, "initial_scale": 1, "final_scale": 0.02}
_DRIFTING_NOISE = {"ou_sigma": 0.2, "ou_base_scale": 0.1}
EXPLORATION_DEFAULTS: dict[str, dict[str, Any]] = {
    "EpsilonGreedy": {"final_epsilon": 0.05, "epsilon_timesteps": 100_000},
    "GaussianNoise": _NOISE | {"stddev": 0.1},
    "OrnsteinUhlenbeckNoise": _NOISE | _DRIFTING_NOISE,
    "PerWorkerOrnsteinUhlenbeckNoise": _DRIFTING_NOISE | {"random_timesteps": 1000},
}
