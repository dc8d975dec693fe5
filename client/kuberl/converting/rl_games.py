"""The `params` of an rl_games config."""

from math import exp
from typing import Any

from kuberl.converting.conversion import Conversion
from kuberl_api.errors import refuse

_ALGORITHMS = {"a2c_continuous": "ppo", "a2c_discrete": "ppo", "sac": "sac"}
_SHARED = {
    "gamma": ".gamma",
    "reward_shaper.scale_value": ".rewardScale",
    "normalize_input": "model.normalizeObservations",
}
_PPO = {
    "learning_rate": ".learningRate",
    "tau": ".gaeLambda",
    "e_clip": ".clipRange",
    "mini_epochs": ".epochs",
    "minibatch_size": ".minibatchSize",
    "entropy_coef": ".entropyCoefficient",
    "normalize_advantage": ".normalizeAdvantages",
    "normalize_value": ".normalizeValues",
}
_SAC = {
    "critic_lr": ".learningRate",
    "critic_tau": ".tau",
    "init_alpha": ".initialTemperature",
    "learnable_temperature": ".tuneTemperature",
    "batch_size": ".batchSize",
    "replay_buffer_size": ".replay.capacity",
}
_SAME_HERE = {
    "config.ppo": (True,),
    "config.clip_value": (False,),
    "config.value_bootstrap": (True,),
    "config.mixed_precision": (False,),
    "config.multi_gpu": (False,),
    "config.lr_schedule": ("None", "identity", None),
    "load_checkpoint": (False,),
    "model.name": ("continuous_a2c_logstd", "discrete_a2c", "soft_actor_critic"),
    "network.name": ("actor_critic", "soft_actor_critic"),
    "network.separate": (True,),
    "network.space.continuous.fixed_sigma": (True,),
    "network.space.continuous.mu_activation": ("None",),
    "network.space.continuous.sigma_activation": ("None",),
    "network.space.continuous.sigma_init.name": ("const_initializer",),
}


def convert(params: dict[str, Any]) -> Conversion:
    job = Conversion(str(params.get("config", {}).get("name", "")), params)
    job.take("config.name")
    if (algorithm := job.take("algo.name")) not in _ALGORITHMS:
        raise refuse("params.algo.name", f"KubeRL has no {algorithm}. It converts {', '.join(_ALGORITHMS)}.")
    job.algorithm = _ALGORITHMS[algorithm]
    job.environment(str(job.take("config.env_config.env_name", "config.env_config.name", "config.env_name")))
    for key, values in _SAME_HERE.items():
        job.agrees(key, *values)
    job.carry_all(_SHARED | (_PPO if job.algorithm == "ppo" else _SAC), "config.", {"normalize_input": False})
    job.carry_all({"seed": "seed", "config.score_to_win": "stop.meanReturn", "config.max_frames": "stop.envSteps"})
    job.carry_all({"units": "model.hidden", "activation": "model.activation"}, "network.mlp.")
    job.carry("network.space.continuous.sigma_init.val", "model.initialStd", change=lambda log: round(exp(log), 6))
    if cell := job.take("network.rnn.name"):
        job.put("model.recurrent", {"type": cell, "size": job.take("network.rnn.units", default=64)}, "network.rnn")
    if job.take("config.mixed_precision"):
        job.put("learner.precision", "bf16")
    # Hydra fills in a `${...}` at run time, from files that are not here.
    envs = job.take("config.num_actors") if isinstance(job.peek("config.num_actors"), int) else None
    job.put("rollout.envsPerWorker", envs)
    job.put("rollout.replicas", 0)
    if job.algorithm == "ppo":
        _ppo(job, envs)
    return job


def _ppo(job: Conversion, envs: int | None) -> None:
    job.put(".fragmentLength", length := job.take("config.horizon_length"))
    if envs and length:
        job.put(".batchSize", envs * length)
        if isinstance(job.peek("config.max_epochs"), int):
            job.carry("config.max_epochs", "stop.envSteps", change=lambda epochs: epochs * envs * length)
    job.carry("config.critic_coef", ".valueCoefficient", change=lambda weight: weight / 2)  # as its loss halves it
    clipped, norm = job.take("config.truncate_grads"), job.take("config.grad_norm", default=1)
    job.put(".maxGradientNorm", norm if clipped else 1e9)
    if job.peek("config.lr_schedule") == "adaptive":
        job.carry("config.kl_threshold", ".targetKl", 0.008)
    job.carry("config.lr_schedule", ".learningRateSchedule")
