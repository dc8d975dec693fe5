import gymnasium
import ray
from ray.rllib.algorithms import impala, ppo, sac
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.tune import register_env

BATCHED = {"gym_env_vectorize_mode": "vector_entry_point"}  # Gymnasium's own batched CartPole, the fastest it can use
SMALL = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False)


def _ppo(workers):
    config = ppo.PPOConfig().environment("CartPole-v1").rl_module(model_config=SMALL)
    config.training(train_batch_size_per_learner=8192, minibatch_size=2048, num_epochs=4, lr=3e-4)
    config.training(use_kl_loss=False, lambda_=0.95, clip_param=0.2)
    return config.env_runners(num_envs_per_env_runner=64 // max(workers, 1), rollout_fragment_length=128, **BATCHED)


def _target(workers):
    """The settings of RLlib's own tuned CartPole example."""
    model = DefaultModelConfig(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True)
    config = ppo.PPOConfig().environment("CartPole-v1").rl_module(model_config=model)
    return config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).reporting(min_time_s_per_iteration=0)


def _impala(workers):
    config = impala.IMPALAConfig().environment("CartPole-v1").rl_module(model_config=SMALL)
    config.training(train_batch_size_per_learner=2048, lr=5e-4)
    return config.env_runners(num_envs_per_env_runner=64 // max(workers, 1), rollout_fragment_length=32, **BATCHED)


def _pong(workers):
    def make(_):
        return wrap_atari_for_new_api_stack(gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1), dim=84, framestack=4)

    register_env("pong", make)
    nature = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
    model = DefaultModelConfig(conv_filters=nature, head_fcnet_hiddens=[512], vf_share_layers=True)
    config = impala.IMPALAConfig().environment("pong", clip_rewards=True).rl_module(model_config=model)
    config.training(train_batch_size_per_learner=512, lr=6e-4)
    return config.env_runners(num_envs_per_env_runner=16, rollout_fragment_length=32)


def _sac(workers):
    model = DefaultModelConfig(fcnet_hiddens=[256, 256], fcnet_activation="relu")
    config = sac.SACConfig().environment("Pendulum-v1").rl_module(model_config=model)
    config.training(train_batch_size_per_learner=256, training_intensity=256)
    replay = {"type": "EpisodeReplayBuffer", "capacity": 100_000}
    return config.training(num_steps_sampled_before_learning_starts=500, replay_buffer_config=replay)


def build(workload, workers, seed):
    ray.init(num_cpus=workers + 2, include_dashboard=False, log_to_driver=False)
    config = {"ppo": _ppo, "target": _target, "impala": _impala, "pong": _pong, "sac": _sac}[workload](workers)
    if workload != "target":
        config.reporting(min_time_s_per_iteration=2, min_sample_timesteps_per_iteration=0)
    algorithm = config.env_runners(num_env_runners=workers).debugging(seed=seed).build_algo()
    trained = 0

    def advance():
        nonlocal trained
        result = algorithm.train()
        sampling, learning = result.get("env_runners", {}), result.get("learners", {}).get("__all_modules__", {})
        if workload in ("ppo", "target"):  # every step sampled is trained on
            trained = sampling["num_env_steps_sampled_lifetime"]
        elif rows := learning.get("num_module_steps_trained_lifetime"):
            trained = rows / 256 if workload == "sac" else rows
        return trained, sampling.get("episode_return_mean")

    return advance
