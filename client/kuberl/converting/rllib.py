"""RLlib's tuned-example YAML, with the names of its old API stack or its new one."""

from math import ceil
from typing import Any

from kuberl.converting.conversion import Conversion
from kuberl_api.errors import refuse

_ALGORITHMS = {
    **{name: name.lower() for name in ("PPO", "APPO", "IMPALA", "DQN", "DDPG", "SAC", "DreamerV3")},
    "TD3": "ddpg",
    "APEX": "dqn",
    "APEX_DDPG": "ddpg",
}
_RENAMED = {
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_learner_workers": "num_learners",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "sgd_minibatch_size": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "lambda_": "lambda",
    "_model_config_dict": "model",
    "model_config": "model",
    "learning_starts": "num_steps_sampled_before_learning_starts",
}
_STOPS = {
    "stop.envSteps": (
        "timesteps_total",
        "num_env_steps_sampled_lifetime",
        "env_runners/num_env_steps_sampled_lifetime",
    ),
    "stop.meanReturn": (
        "episode_reward_mean",
        "sampler_results/episode_reward_mean",
        "env_runners/episode_return_mean",
    ),
    "activeDeadlineSeconds": ("time_total_s",),
}
_SHARED = {"gamma": ".gamma", "grad_clip": ".maxGradientNorm", "seed": "seed", "env_config": "environment.kwargs"}
_ON_POLICY = {"entropy_coeff": ".entropyCoefficient", "vf_loss_coeff": ".valueCoefficient", "lr": ".learningRate"}
_EPOCHS = {"minibatch_size": ".minibatchSize", "num_epochs": ".epochs", "clip_param": ".clipRange"}
_VTRACE = {"vtrace_clip_rho_threshold": ".rhoClip", "lambda": ".vtraceLambda"}
_REPLAY = {
    "lr": ".learningRate",
    "critic_lr": ".learningRate",
    "optimization.critic_learning_rate": ".learningRate",
    "n_step": ".nStep",
    "tau": ".tau",
    "training_intensity": ".replayRatio",
    "num_steps_sampled_before_learning_starts": ".learningStarts",
    "replay_buffer_config.capacity": ".replay.capacity",
    "replay_buffer_config.prioritized_replay_alpha": ".replay.alpha",
    "replay_buffer_config.alpha": ".replay.alpha",
    "replay_buffer_config.prioritized_replay_beta": ".replay.beta",
    "replay_buffer_config.beta": ".replay.beta",
}
_PATHS = {
    "ppo": _ON_POLICY | _EPOCHS | {"lambda": ".gaeLambda"},
    "impala": _ON_POLICY | _VTRACE,
    "appo": _ON_POLICY | _EPOCHS | _VTRACE | {"kl_coeff": ".klCoefficient", "kl_target": ".targetKl"},
    "dqn": _REPLAY
    | {
        "double_q": ".double",
        "dueling": ".dueling",
        "exploration_config.initial_epsilon": ".exploration.initial",
        "exploration_config.final_epsilon": ".exploration.final",
        "exploration_config.epsilon_timesteps": ".exploration.decayEnvSteps",
    },
    "ddpg": _REPLAY
    | {
        "twin_q": ".twinCritics",
        "policy_delay": ".policyDelay",
        "target_noise": ".targetNoise",
        "target_noise_clip": ".targetNoiseClip",
        "exploration_config.ou_theta": ".exploration.theta",
        "exploration_config.stddev": ".exploration.scale",
        "actor_hiddens": "model.hidden",
    },
    "sac": _REPLAY | {"initial_alpha": ".initialTemperature", "target_entropy": ".targetEntropy"},
    "dreamerv3": {
        "model_size": ".size",
        "training_ratio": ".replayRatio",
        "horizon_H": ".horizon",
        "gae_lambda": ".returnLambda",
        "entropy_scale": ".entropyCoefficient",
        "world_model_lr": ".worldModelLearningRate",
        "actor_lr": ".actorLearningRate",
        "critic_lr": ".criticLearningRate",
    },
}
# RLlib's own, so that what a config leaves out keeps its meaning.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO": {
        "lr": 5e-5,
        "lambda": 1.0,
        "clip_param": 0.3,
        "num_epochs": 30,
        "minibatch_size": 128,
        "vf_loss_coeff": 1.0,
    },
    "IMPALA": {"lr": 5e-4, "grad_clip": 40},
    "APPO": {"lr": 5e-4, "grad_clip": 40, "clip_param": 0.4, "num_epochs": 1},
    "DQN": {"lr": 5e-4, "grad_clip": 40, "n_step": 1, "tau": 1},
    "APEX": {"lr": 5e-4, "grad_clip": 40, "tau": 1},
    "TD3": {"twin_q": True, "policy_delay": 2, "target_noise": 0.2},
}
_BATCHES = {"PPO": 4000, "IMPALA": 500, "APPO": 500, "DQN": 32, "APEX": 512, "APEX_DDPG": 512, "TD3": 100}


def convert(name: str, experiment: dict[str, Any]) -> Conversion:
    config = {_RENAMED.get(key, key): value for key, value in (experiment.get("config") or {}).items()}
    rest = {key: value for key, value in experiment.items() if key != "config"}
    job = Conversion(name, rest | config, whole=("env_config",))
    if (run := job.take("run")) not in _ALGORITHMS:
        raise refuse("run", f"KubeRL has no {run}. It converts {', '.join(_ALGORITHMS)}.")
    job.algorithm = _ALGORITHMS[run]
    job.environment(str(job.take("env", default="")))
    for path, keys in _STOPS.items():
        job.put(path, job.take(*(f"stop.{key}" for key in keys)))
    for key, values in {"framework": ("torch", "tf", "tf2"), "vtrace": (True,), "target_entropy": ("auto",)}.items():
        job.agrees(key, *values)
    job.agrees("rollout_fragment_length", "auto")
    job.carry_all(_SHARED | _PATHS[job.algorithm] | {"clip_rewards": ".clipRewards"}, defaults=_DEFAULTS.get(run))
    job.carry("rollout_fragment_length", ".fragmentLength")
    job.carry("num_env_runners", "rollout.replicas")
    job.carry("num_envs_per_env_runner", "rollout.envsPerWorker")
    learners = max(job.take("num_learners", default=1), 1)
    job.put(
        "learner.gpusPerPod",
        ceil(job.take("num_gpus", default=0)) or learners * ceil(job.take("num_gpus_per_learner", default=0)) or None,
    )
    if job.algorithm == "dreamerv3":
        length = job.take("batch_length_T", default=64)
        job.put(".sequenceLength", length)
        job.put(".batchSize", length * learners * job.take("batch_size_B", default=16))
        return job
    job.carry("train_batch_size", ".batchSize", _BATCHES.get(run))
    job.carry("train_batch_size_per_learner", ".batchSize", change=lambda size: size * learners)
    _model(job)
    if job.algorithm in ("dqn", "ddpg", "sac"):
        _replay(job, run)
    return job


def _model(job: Conversion) -> None:
    job.carry("model.fcnet_hiddens", "model.hidden", [256, 256] if job.algorithm in ("ppo", "appo", "impala") else None)
    job.carry("model.fcnet_activation", "model.activation", change=lambda name: "silu" if name == "swish" else name)
    job.agrees("model.vf_share_layers", False)
    job.carry("observation_filter", "model.normalizeObservations", "NoFilter", lambda name: name != "NoFilter")
    if job.take("model.use_lstm"):
        job.put(
            "model.recurrent", {"type": "lstm", "size": job.take("model.lstm_cell_size", default=256)}, "model.use_lstm"
        )


def _replay(job: Conversion, run: str) -> None:
    kind = job.take("replay_buffer_config.type", default="Prioritized" if run in ("DQN", "APEX", "APEX_DDPG") else "")
    job.put(".replay.prioritized", "Prioritized" in kind or None)
    if period := job.take("target_network_update_freq", default=500 if run in ("DQN", "APEX") else 0):
        job.put(".targetUpdateEveryEnvSteps", period)
    job.agrees("exploration_config.type", "EpsilonGreedy", "GaussianNoise", "PerWorkerEpsilonGreedy")
    if "OrnsteinUhlenbeck" in job.peek("exploration_config.type", ""):
        job.take("exploration_config.type")
        job.put(".exploration.noise", "ornsteinUhlenbeck")
        sigma = job.take("exploration_config.ou_sigma", default=0.2)
        job.put(".exploration.scale", round(sigma * job.take("exploration_config.ou_base_scale", default=0.1), 9))
