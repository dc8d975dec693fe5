"""Converts an entry of the RL Baselines3 Zoo's hyperparams/<algorithm>.yml. Omitted settings take SB3's defaults."""

import ast
import re
from math import ceil, exp, sqrt
from typing import Any

from kuberl.converting import environments
from kuberl.converting.conversion import NO_CLIPPING, Conversion, rounded
from kuberl.converting.environments import Game, Task
from kuberl.converting.targets import put_periodic_targets, put_targets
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
}
_REPLAY = {"buffer_size": ".replay.capacity", "n_steps": ".nStep"}
_TD3 = {"policy_delay": ".policyDelay", "target_policy_noise": ".targetNoise", "target_noise_clip": ".targetNoiseClip"}
_OFF_POLICY_DEFAULTS = {"learning_starts": 100, "batch_size": 256, "tau": 0.005, "train_freq": 1, "gradient_steps": 1}
# SB3's defaults that differ from KubeRL's, or that are needed to calculate a field.
DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64},
    "ppo_lstm": {"learning_rate": 3e-4, "n_steps": 128, "batch_size": 128},
    "dqn": _OFF_POLICY_DEFAULTS
    | {
        "learning_rate": 1e-4,
        "batch_size": 32,
        "tau": 1,
        "train_freq": 4,
        "n_steps": 1,
        "target_update_interval": 10_000,
        "exploration_fraction": 0.1,
        "exploration_initial_eps": 1,
        "exploration_final_eps": 0.05,
    },
    "sac": _OFF_POLICY_DEFAULTS | {"learning_rate": 3e-4, "ent_coef": "auto", "target_update_interval": 1},
    "ddpg": _OFF_POLICY_DEFAULTS | {"learning_rate": 1e-3},
    "td3": _OFF_POLICY_DEFAULTS | {"learning_rate": 1e-3, "policy_delay": 2, "target_policy_noise": 0.2},
}
_WIDTHS = {"ppo": [64, 64], "dqn": [64, 64], "sac": [256, 256], "ddpg": [400, 300]}
_POLICIES = [f"{inputs}{recurrent}Policy" for inputs in ("Mlp", "Cnn", "MultiInput") for recurrent in ("", "Lstm")]
_SAME_HERE = {
    "use_sde": False,
    "optimize_memory_usage": False,
    "normalize.clip_obs": 10,
    "policy_kwargs.n_lstm_layers": 1,
}
_NOISE_THETA, _NOISE_DT = 0.15, 0.01  # of OrnsteinUhlenbeckActionNoise, which the Zoo leaves at its defaults


def convert(name: str, entry: dict[str, Any], algorithm: str) -> Conversion:
    if algorithm not in _ALGORITHMS:
        raise refuse("--algorithm", f"is needed, and cannot be {algorithm}. Give one of {', '.join(_ALGORITHMS)}.")
    parsed = {
        key: _literal(value) for key, value in entry.items() if key in ("policy_kwargs", "normalize", "env_kwargs")
    }
    job = Conversion(f"{name}-{algorithm}", entry | parsed, whole=("env_kwargs", "env_wrapper", "net_arch"))
    job.algorithm = _ALGORITHMS[algorithm]
    job.assume(DEFAULTS[algorithm] | {"n_envs": 1})
    if name == "atari":
        job.note("The entry is for any Atari game, and Pong stands in. Name another with --entry QbertNoFrameskip-v4.")
    task = _environment(job, "PongNoFrameskip-v4" if name == "atari" else name)
    steps, envs = job.carry_number("n_timesteps", "stop.envSteps"), job.carry_number("n_envs", "rollout.envsPerWorker")
    job.carry_all({"gamma": ".gamma", "seed": "seed"})
    _scheduled(job, "learning_rate", ".learningRate")
    _normalize(job, parsed.get("normalize"))
    _model(job)
    if job.algorithm == "ppo":
        _ppo(job, task, envs)
    else:
        _off_policy(job, algorithm, steps, envs)
    for key, value in _SAME_HERE.items():
        job.agrees(key, value)
    return job


def _environment(job: Conversion, name: str) -> Task:
    kwargs = job.take("env_kwargs") if isinstance(job.peek("env_kwargs"), dict) else {}
    listed = job.take("env_wrapper", default=[])
    wrappers = [_wrapper(each) for each in (listed if isinstance(listed, list) else [listed])]
    played, stack = environments.game(name, kwargs), job.number("frame_stack")
    if played and wrappers and wrappers[0]["factory"].endswith(":AtariWrapper"):
        options = wrappers.pop(0).get("kwargs", {})
        # The Zoo stacks frames after the last wrapper.
        _atari(job, played, options, frames=1 if wrappers else stack or 1)
        task, stack = Task(5, discrete=True), stack if wrappers else None
    else:
        task = environments.put_environment(job, name, kwargs)
    packages = {re.split("[.:]", each["factory"])[0] for each in wrappers} - {"gymnasium"}
    if packages:
        job.note(f"The wrappers from env_wrapper need {', '.join(sorted(packages))} installed wherever the job runs.")
    if stack:
        options = {"stack_size": stack, "padding_type": "zero"}
        wrappers.append({"factory": "gymnasium.wrappers:FrameStackObservation", "kwargs": options})
    job.put("environment.wrappers", wrappers or None, "env_wrapper: all of them, and any frame_stack")
    changes_actions = any("Action" in each["factory"] for each in wrappers)
    return Task(0, None) if changes_actions else task


def _wrapper(written: Any) -> dict[str, Any]:
    """Convert a wrapper that is written as `package.Class`, or as a mapping from that to its keyword arguments."""
    ((name, kwargs),) = written.items() if isinstance(written, dict) else [(written, None)]
    # Gymnasium 1.0 moved its wrappers between modules, and exports them all from the package.
    name = re.sub(r"^gym(nasium)?\.wrappers\.(?!vector\.)(\w+\.)?", "gymnasium.wrappers.", name)
    module, _, factory = name.rpartition(".")
    return {"factory": f"{module}:{factory}"} | ({"kwargs": kwargs} if kwargs else {})


def _atari(job: Conversion, played: Game, options: dict[str, Any], frames: int) -> None:
    options = dict(options)
    job.put(".clipRewards", options.pop("clip_reward", True))
    sizes = {"noopMax": options.pop("noop_max", None), "screenSize": options.pop("screen_size", None)}
    environments.put_game(job, played, options.pop("frame_skip", 4), frameStack=frames, **sizes)
    lost = "terminal_on_life_loss" if options.pop("terminal_on_life_loss", True) else "FIRE at a reset"
    job.note(f"Not carried over: AtariWrapper's {lost}. {environments.WHOLE_GAMES}")
    for key, value in options.items():
        if value:
            job.note(f"Not carried over: AtariWrapper's {key}: {value}")


def _normalize(job: Conversion, setting: Any) -> None:
    """Convert `normalize`. A mapping holds VecNormalize's arguments, which default to normalising everything."""
    on = isinstance(setting, dict) or (isinstance(setting, bool) and job.take("normalize"))
    job.assume({"normalize.norm_obs": on, "normalize.norm_reward": on})
    job.carry("normalize.norm_obs", "model.normalizeObservations")
    reason = "The job learns from raw rewards."
    if job.algorithm == "ppo":
        job.put(".normalizeValues", bool(job.peek("normalize.norm_reward")))
        reason = "The job has normalizeValues instead, which rescales value targets and does not clip rewards."
    job.agrees("normalize.norm_reward", False, otherwise=reason)


def _model(job: Conversion) -> None:
    policy = job.peek("policy", "MlpPolicy")
    job.agrees("policy", *_POLICIES)
    job.carry("policy_kwargs.activation_fn", "model.activation", lambda name: name.rpartition(".")[2].lower())
    widths = job.peek("policy_kwargs.net_arch")
    if isinstance(widths, list) and len(widths) == 1 and isinstance(widths[0], dict):
        widths = widths[0]  # as it was written before version 1.8
    if widths is None:
        on_images = [] if job.algorithm in ("ppo", "dqn") else [256, 256]
        job.put("model.hidden", on_images if "Cnn" in policy else _WIDTHS[job.algorithm])
    elif isinstance(widths, dict):
        job.put("model.hidden", actor := widths.get("pi", []), f"policy_kwargs.net_arch: {widths}")
        if widths.get("vf", widths.get("qf", [])) != actor:
            job.lose("policy_kwargs.net_arch", "The critic has the same widths as the policy.")
        job.take("policy_kwargs.net_arch")
    else:
        job.carry("policy_kwargs.net_arch", "model.hidden")
    if "Lstm" in policy:
        job.assume({"policy_kwargs.lstm_hidden_size": 256, "policy_kwargs.enable_critic_lstm": True})
        job.carry("policy_kwargs.lstm_hidden_size", "model.recurrent", lambda size: {"type": "lstm", "size": size})
        job.lose("policy_kwargs.enable_critic_lstm", "The policy and the critic share one LSTM.")


def _ppo(job: Conversion, task: Task, envs: int) -> None:
    job.put(".batchSize", job.carry_number("n_steps", ".fragmentLength") * envs)
    job.carry_all(_PPO)
    _scheduled(job, "clip_range", ".clipRange")
    job.agrees("policy_kwargs.ortho_init", True)
    if job.carry("target_kl", ".targetKl"):
        job.note("Not carried over: the timing of target_kl. KubeRL checks it after each epoch, not each minibatch.")
    if task.discrete:
        job.take("policy_kwargs.log_std_init")
        return
    if job.peek("use_sde"):
        job.lose("policy_kwargs.log_std_init", "With use_sde it is the spread of weights, not of actions.")
    spread = exp(job.number("policy_kwargs.log_std_init") or 0)
    environments.in_half_ranges(job, task, spread, "policy_kwargs.log_std_init", "model.initialStd")


def _off_policy(job: Conversion, algorithm: str, steps: int, envs: int) -> None:
    job.carry_all(_REPLAY)
    starts = job.carry_number("learning_starts", ".learningStarts", lambda count: max(count, 1))
    round_steps, updates = _pace(job, envs)
    if algorithm == "dqn":
        _dqn(job, steps, starts)
        period = max(job.number("target_update_interval") // envs, 1) * envs
        put_periodic_targets(job, "target_update_interval", job.number("tau"), period, round_steps, updates)
        return
    job.put(".maxGradientNorm", NO_CLIPPING)
    if algorithm == "sac":
        _sac(job, updates)
    else:
        _ddpg(job, algorithm)


def _pace(job: Conversion, envs: int) -> tuple[int, int]:
    """Set the replay ratio. Return the environment steps between bursts of updates, and the updates in a burst."""
    batch, frequency = job.carry_number("batch_size", ".batchSize"), job.peek("train_freq")
    every, unit = frequency if isinstance(frequency, list) else (frequency, "step")
    if unit == "step":
        job.take("train_freq")
        job.put(".fragmentLength", every, f"train_freq: {every}")
        updates = job.number("gradient_steps")
    else:
        job.lose("train_freq", "The job makes one update for each step, as it samples.")
        job.agrees("gradient_steps", -1)
        every, updates = 1, -1
    updates = every * envs if updates < 0 else updates
    job.put(".replayRatio", batch * updates / (every * envs))
    return every * envs, updates


def _dqn(job: Conversion, steps: int, starts: int) -> None:
    job.put(".double", False)
    job.put(".dueling", False)
    job.carry("max_grad_norm", ".maxGradientNorm")
    first = job.carry_number("exploration_initial_eps", ".exploration.initial")
    last = job.carry_number("exploration_final_eps", ".exploration.final")
    share = job.carry_number("exploration_fraction", ".exploration.decayEnvSteps", lambda x: max(round(x * steps), 1))
    if (rate := first + (last - first) * min(starts / max(share * steps, 1), 1)) < 0.95:
        job.note(
            "Not carried over: wholly random actions until learning_starts. "
            f"The job follows its exploration schedule, which has reached {rate:.2f} by then."
        )


def _sac(job: Conversion, updates: int) -> None:
    temperature = str(job.take("ent_coef", default="auto"))
    job.put(".tuneTemperature", temperature.startswith("auto"))
    initial = float(temperature.removeprefix("auto").lstrip("_") or 1)
    job.put(".initialTemperature", initial, f"ent_coef: {temperature}")
    job.agrees("target_entropy", "auto")
    job.carry("target_entropy", ".targetEntropy")
    job.agrees("policy_kwargs.n_critics", 2)
    # The interval counts updates, and the count starts again with each burst.
    moves = ceil(updates / job.number("target_update_interval")) / updates
    put_targets(job, "target_update_interval", job.number("tau"), moves)


def _ddpg(job: Conversion, algorithm: str) -> None:
    job.carry_all(_TD3 | {"tau": ".tau"})
    job.put(".twinCritics", job.peek("policy_kwargs.n_critics", 2 if algorithm == "td3" else 1) > 1)
    job.agrees("policy_kwargs.n_critics", 1, 2)
    kind = job.peek("noise_type", "")
    if "normal" in kind:
        job.take("noise_type")
        job.carry("noise_std", ".exploration.scale")
    elif "ornstein-uhlenbeck" in kind:
        job.carry("noise_type", ".exploration.noise", lambda _: "ornsteinUhlenbeck")
        job.carry_number("noise_std", ".exploration.scale", lambda sigma: rounded(sigma * sqrt(_NOISE_DT)))
        job.put(".exploration.theta", rounded(_NOISE_THETA * _NOISE_DT))
        job.note("Not carried over: random actions until learning_starts. With this noise, the job uses its policy.")
    else:
        job.put(".exploration.scale", 0.0)


def _scheduled(job: Conversion, key: str, path: str) -> None:
    if str(value := job.peek(key, "")).startswith("lin_"):
        job.put(f"{path}Schedule", "linear", f"the schedule of {key}: {value}")
    job.carry(key, path, lambda value: float(str(value).removeprefix("lin_")))


def _literal(value: Any) -> Any:
    """Parse text that the Zoo would pass to eval(). Only `dict(...)` and literals are read; the rest stays text."""

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            return {keyword.arg: read(keyword.value) for keyword in node.keywords}
        if isinstance(node, ast.Dict):
            return {key and read(key): read(item) for key, item in zip(node.keys, node.values, strict=True)}
        if isinstance(node, ast.List | ast.Tuple):
            return [read(item) for item in node.elts]
        try:
            return ast.literal_eval(node)
        except ValueError:
            return ast.unparse(node)

    try:
        return read(ast.parse(value.strip(), mode="eval").body) if isinstance(value, str) else value
    except SyntaxError:
        return value
