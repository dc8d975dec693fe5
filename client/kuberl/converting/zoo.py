"""An entry of the RL Baselines3 Zoo's hyperparams/<algorithm>.yml. What it omits is Stable-Baselines3's default."""

import ast
from math import exp
from typing import Any

from kuberl.converting.conversion import Conversion
from kuberl_api.errors import refuse

_ALGORITHMS = {"ppo": "ppo", "ppo_lstm": "ppo", "dqn": "dqn", "sac": "sac", "ddpg": "ddpg", "td3": "ddpg"}
_PPO = {
    "batch_size": ".minibatchSize",
    "n_epochs": ".epochs",
    "gae_lambda": ".gaeLambda",
    "ent_coef": ".entropyCoefficient",
    "vf_coef": ".valueCoefficient",
    "max_grad_norm": ".maxGradientNorm",
    "normalize_advantage": ".normalizeAdvantages",
    "target_kl": ".targetKl",
}
_REPLAY = {"buffer_size": ".replay.capacity", "tau": ".tau", "max_grad_norm": ".maxGradientNorm"}
_TD3 = {"policy_delay": ".policyDelay", "target_policy_noise": ".targetNoise", "target_noise_clip": ".targetNoiseClip"}
_DQN = {
    "target_update_interval": ".targetUpdateEveryEnvSteps",
    "exploration_initial_eps": ".exploration.initial",
    "exploration_final_eps": ".exploration.final",
}
_RATES = {"ppo": 3e-4, "dqn": 1e-4, "sac": 3e-4, "ddpg": 1e-3}
_WIDTHS = {"ppo": [64, 64], "dqn": [64, 64], "sac": [256, 256], "ddpg": [400, 300]}


def convert(name: str, entry: dict[str, Any], algorithm: str) -> Conversion:
    if algorithm not in _ALGORITHMS:
        raise refuse("--algorithm", f"is needed, and cannot be {algorithm}. Give one of {', '.join(_ALGORITHMS)}.")
    parsed = {
        key: _literal(value) for key, value in entry.items() if key in ("policy_kwargs", "normalize", "env_kwargs")
    }
    job = Conversion(f"{name}-{algorithm}", entry | parsed, whole=("env_kwargs", "net_arch"))
    job.algorithm = _ALGORITHMS[algorithm]
    job.environment("PongNoFrameskip-v4" if name == "atari" else name)
    if name == "atari":
        job.note("The entry is for any Atari game. Pong stands in as environment.id.")
        job.agrees("env_wrapper", ["stable_baselines3.common.atari_wrappers.AtariWrapper"])
        job.carry("frame_stack", "environment.atari.frameStack")
        job.put(".clipRewards", True)
    steps, envs = job.take("n_timesteps"), job.take("n_envs", default=1)
    job.put("stop.envSteps", steps)
    job.put("rollout.envsPerWorker", envs)
    job.carry_all({"gamma": ".gamma", "env_kwargs": "environment.kwargs"})
    _scheduled(job, "learning_rate", ".learningRate", _RATES[job.algorithm])
    _model(job)
    if job.algorithm == "ppo":
        length = job.take("n_steps", default=128 if algorithm == "ppo_lstm" else 2048)
        job.put(".fragmentLength", length)
        job.put(".batchSize", length * envs)
        job.carry_all(_PPO, defaults={"batch_size": 64})
        _scheduled(job, "clip_range", ".clipRange", None)
    else:
        _off_policy(job, algorithm, steps, envs)
    return job


def _off_policy(job: Conversion, algorithm: str, steps: int, envs: int) -> None:
    job.carry_all(_REPLAY, defaults={"tau": 1} if algorithm == "dqn" else {})
    job.carry("learning_starts", ".learningStarts", 100, lambda count: max(count, 1))
    job.put(".batchSize", batch := job.take("batch_size", default=32 if algorithm == "dqn" else 256))
    if isinstance(every := job.peek("train_freq", 4 if algorithm == "dqn" else 1), int):
        job.take("train_freq")
        updates = job.take("gradient_steps", default=1)
        job.put(".replayRatio", batch if updates < 0 else batch * updates / (every * envs))
    if algorithm == "dqn":
        job.carry_all(_DQN, defaults={"target_update_interval": 10_000})
        job.carry("exploration_fraction", ".exploration.decayEnvSteps", 0.1, lambda share: round(share * steps))
        for path, value in {".double": False, ".dueling": False, ".nStep": 1}.items():
            job.put(path, value)
    elif algorithm == "sac":
        temperature = str(job.take("ent_coef", default="auto"))
        job.put(".tuneTemperature", temperature.startswith("auto"))
        job.put(".initialTemperature", float(temperature.removeprefix("auto").lstrip("_") or 1))
        job.agrees("target_entropy", "auto")
        job.carry("target_entropy", ".targetEntropy")
    else:
        job.carry_all(_TD3, defaults={"policy_delay": 2, "target_policy_noise": 0.2} if algorithm == "td3" else {})
        job.put(".twinCritics", algorithm == "td3")
        job.carry(
            "noise_type",
            ".exploration.noise",
            change=lambda kind: "gaussian" if kind == "normal" else "ornsteinUhlenbeck",
        )
        job.carry("noise_std", ".exploration.scale")


def _scheduled(job: Conversion, key: str, path: str, default: float | None) -> None:
    if str(value := job.peek(key, "")).startswith("lin_"):
        job.put(f"{path}Schedule", "linear", f"the schedule of {key}: {value}")
    job.carry(key, path, default, lambda value: float(str(value).removeprefix("lin_")))


def _model(job: Conversion) -> None:
    policy = job.take("policy", default="MlpPolicy")
    normalised = job.take("normalize", "normalize.norm_obs", default=False)
    job.put("model.normalizeObservations", bool(normalised))
    job.agrees("normalize.norm_reward", False)
    job.carry("policy_kwargs.activation_fn", "model.activation", change=lambda name: name.rpartition(".")[2].lower())
    job.carry("policy_kwargs.log_std_init", "model.initialStd", change=lambda log: round(exp(log), 6))
    widths = job.peek("policy_kwargs.net_arch")
    if isinstance(widths, dict) and len({str(each) for each in widths.values()}) == 1:
        job.take("policy_kwargs.net_arch")
        job.put("model.hidden", next(iter(widths.values())))
    else:
        job.carry("policy_kwargs.net_arch", "model.hidden", None if "Cnn" in policy else _WIDTHS[job.algorithm])
    if "Lstm" in policy:
        job.put("model.recurrent", {"type": "lstm", "size": job.take("policy_kwargs.lstm_hidden_size", default=256)})


def _literal(value: Any) -> Any:
    """The Zoo passes such text to eval(). Here `dict(...)` and literals are read, and anything else stays text."""

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            return {keyword.arg: read(keyword.value) for keyword in node.keywords}
        try:
            return ast.literal_eval(node)
        except ValueError:
            return ast.unparse(node)

    try:
        return read(ast.parse(value.strip(), mode="eval").body) if isinstance(value, str) else value
    except SyntaxError:
        return value
