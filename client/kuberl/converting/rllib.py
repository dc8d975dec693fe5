"""Converts RLlib's tuned-example YAML, with the names of its old API stack or its new one."""

from math import ceil
from typing import Any

from kuberl.converting import environments, rllib_replay
from kuberl.converting.conversion import NO_CLIPPING, Conversion, rounded
from kuberl.converting.environments import Task
from kuberl.converting.rllib_settings import (
    DEFAULTS,
    EXPLORATION_DEFAULTS,
    NEW_STACK_DEFAULTS,
    NEW_STACK_SETTINGS,
    RENAMED,
)
from kuberl_api.errors import refuse, shown

_ALGORITHMS = {
    **{name: name.lower() for name in ("PPO", "APPO", "IMPALA", "DQN", "DDPG", "SAC", "DreamerV3")},
    "TD3": "ddpg",
    "APEX": "dqn",
    "APEX_DDPG": "ddpg",
}
_STEP_COUNTS = ("timesteps_total", "num_env_steps_sampled_lifetime", "env_runners/num_env_steps_sampled_lifetime")
_RETURNS = (
    "episode_reward_mean",
    "sampler_results/episode_reward_mean",
    "env_runners/episode_reward_mean",
    "env_runners/episode_return_mean",
)
_SAME_HERE = {
    "framework": ("torch", "tf", "tf2", "tfe"),
    "batch_mode": ("truncate_episodes",),
    "rollout_fragment_length": ("auto",),
    "normalize_actions": (True,),
    "grad_clip_by": ("global_norm",),
    "opt_type": ("adam",),
    "model.use_lstm": (False,),
    "num_gpus_per_worker": (0,),
    "no_done_at_end": (False,),
    "soft_horizon": (False,),
}
_EPOCHS = {"minibatch_size": ".minibatchSize", "clip_param": ".clipRange"}
_DREAMER = {
    "model_size": ".size",
    "training_ratio": ".replayRatio",
    "horizon_H": ".horizon",
    "gae_lambda": ".returnLambda",
    "entropy_scale": ".entropyCoefficient",
    "world_model_lr": ".worldModelLearningRate",
    "actor_lr": ".actorLearningRate",
    "critic_lr": ".criticLearningRate",
    "replay_buffer_config.capacity": ".replay.capacity",
    "rollout_fragment_length": ".fragmentLength",
}


def convert(name: str, experiment: dict[str, Any]) -> Conversion:
    config, searches = experiment.get("config") or {}, list[str]()
    settings = _first_trial({key: value for key, value in experiment.items() if key != "config"} | config, searches)
    job = Conversion(name, settings, whole=("env_config",))
    for search in searches:
        job.note(f"Not carried over: {search}. The job has the first. Pass --sweep to `kuberl run` for the others.")
    if (run := job.take("run")) not in _ALGORITHMS:
        raise refuse("run", f"KubeRL has no {run or 'such algorithm'}. Write one of {', '.join(_ALGORITHMS)}.")
    job.algorithm = _ALGORITHMS[run]
    job.rename(RENAMED)
    new_stack = job.take("enable_rl_module_and_learner", default=any(key in config for key in NEW_STACK_SETTINGS))
    _assume_defaults(job, run, new_stack)
    task, screen = _environment(job)
    budget = _stop(job)
    for key, values in _SAME_HERE.items():
        job.agrees(key, *values)
    job.carry_all({"gamma": ".gamma", "seed": "seed"})
    workers = job.carry_number("num_env_runners", "rollout.replicas")
    envs = job.carry_number("num_envs_per_env_runner", "rollout.envsPerWorker")
    learners = _learners(job)
    if job.algorithm == "dreamerv3":
        _dreamer(job)
        return job
    batch = job.carry_number("train_batch_size", ".batchSize")
    if share := job.carry_number("train_batch_size_per_learner", ".batchSize", lambda size: size * learners):
        batch = share * learners
    elif run == "SAC" and batch != DEFAULTS[run]["train_batch_size"]:
        job.note("The job has train_batch_size, as older RLlib did. Ray 2.60's SAC ignores it, and takes 256.")
    job.put(".maxGradientNorm", NO_CLIPPING)
    limit = job.carry_number("grad_clip", ".maxGradientNorm")
    if run == "IMPALA" and limit and not new_stack:
        job.note(
            f"grad_clip limits the gradient of a mean loss here, as on RLlib's new API stack. Its old stack sums the "
            f"loss over the batch: to match that, set maxGradientNorm to {rounded(limit / batch)}."
        )
    if job.algorithm in ("ppo", "appo", "impala", "dqn"):
        _scheduled(job, "lr", ".learningRate", budget)
    _model(job, screen, new_stack)
    if job.algorithm in ("dqn", "ddpg", "sac"):
        rllib_replay.convert(job, task, rllib_replay.Sampling(workers, envs, batch, asynchronous="APEX" in run))
    else:
        _on_policy(job, task, screen, budget, new_stack)
    return job


def _first_trial(value: Any, searches: list[str], path: str = "") -> Any:
    """Return the settings with each grid search replaced by its first value, and add the searches to `searches`."""
    if not isinstance(value, dict):
        return value
    if "grid_search" in value:
        searches.append(f"{path}grid_search: {shown(value['grid_search'])}")
        return value["grid_search"][0]
    return {key: _first_trial(each, searches, f"{path}{key}.") for key, each in value.items()}


def _assume_defaults(job: Conversion, run: str, new_stack: bool) -> None:
    defaults = DEFAULTS[run] | (NEW_STACK_DEFAULTS.get(run, {}) if new_stack else {})
    usual = defaults.get("exploration_config.type")
    kind = job.peek("exploration_config.type", usual)
    if kind != usual or run == "APEX":  # a new type replaces the whole section
        defaults = {key: value for key, value in defaults.items() if not key.startswith("exploration_config.")}
    own = {"type": kind} | EXPLORATION_DEFAULTS.get(kind, {})
    job.assume({"num_envs_per_env_runner": 1} | {f"exploration_config.{key}": own[key] for key in own} | defaults)


def _environment(job: Conversion) -> tuple[Task, bool]:
    """Convert the environment. Return the task, and whether it is an Atari game with RLlib's own preprocessing."""
    name, kwargs = str(job.take("env", default="")), job.take("env_config", default={})
    played, is_dreamer = environments.game(name, kwargs), job.algorithm == "dreamerv3"
    screen = bool(played and played.has_screen and job.take("preprocessor_pref", default="deepmind") == "deepmind")
    if played and screen:
        job.assume({"model.dim": 64, "model.framestack": False} if is_dreamer else {"clip_rewards": True})
        stack = 4 if job.take("model.framestack", default=True) else 1
        skip = 4 if played.frame_skip == 1 else 1
        environments.put_game(job, played, skip, frameStack=stack, screenSize=job.take("model.dim"))
        if skip > 1 and "frameskip" not in kwargs:
            job.note("The job skips 4 frames, as RLlib did for such ids. Ray 2.60 skips none without frameskip: 1.")
        if not is_dreamer:
            job.note(f"Not carried over: RLlib's end of an episode at each life loss. {environments.WHOLE_GAMES}")
        task = Task(5, discrete=True)
    else:
        task = environments.put_environment(job, name, kwargs)
    # A numeric clip_rewards is a bound. A bound of 1 equals taking the sign only for integer rewards, such as Atari's.
    if isinstance(clip := job.peek("clip_rewards"), bool) or (played and clip == 1):
        job.carry("clip_rewards", ".clipRewards", bool)
    job.lose("clip_rewards", "KubeRL's clipRewards takes the sign of a reward, and has no bound.")
    return task, screen


def _stop(job: Conversion) -> int | None:
    """Convert the stop rules, and return the step budget. Tune stops at the first rule that is met."""
    lowest = {}
    for field, keys in {"envSteps": _STEP_COUNTS, "meanReturn": _RETURNS}.items():
        limits = [job.number(f"stop.{key}") for key in keys]
        lowest[field] = min((limit for limit in limits if limit is not None), default=None)
        job.put(f"stop.{field}", lowest[field])
    job.lose("stop.time_total_s", "KubeRL has no stop rule for time, and activeDeadlineSeconds would fail the job.")
    if lowest["meanReturn"] is not None and lowest["envSteps"] is None:
        job.note("The job runs until it reaches stop.meanReturn. Add stop.envSteps to bound it.")
    return lowest["envSteps"]


def _learners(job: Conversion) -> int:
    learners = max(job.number("num_learners") or 1, 1)
    gpus = ceil(job.number("num_gpus") or 0), learners * ceil(job.number("num_gpus_per_learner") or 0)
    if job.peek("_fake_gpus"):
        job.lose("_fake_gpus", "The job has one learner, on the CPU.")
    else:
        job.put("learner.gpusPerPod", gpus[0] or gpus[1] or None)
    if learners > 1 and not any(gpus):
        job.put("learner.ranksPerPod", learners, f"num_learners: {learners}")
    return int(learners)


def _dreamer(job: Conversion) -> None:
    job.carry_all(_DREAMER)
    # batch_size_B is split among the learners, and learning starts once there is one batch.
    batch = job.carry_number("batch_length_T", ".sequenceLength") * job.number("batch_size_B")
    job.put(".batchSize", batch)
    job.put(".learningStarts", batch)


def _scheduled(job: Conversion, key: str, path: str, budget: int | None) -> None:
    """A schedule is a list of [step, value], under `key` itself or under `key`_schedule, which overrides it."""
    source = f"{key}_schedule" if job.peek(f"{key}_schedule") else key
    if not isinstance(points := job.peek(source), list):
        job.carry(key, path)
        return
    (start, first), *later = [(float(step), float(value)) for step, value in points]
    job.put(path, first, f"{source}: {shown(points)}")
    falls_to_zero = len(later) == 1 and (start, later[0][0]) == (0, budget) and later[0][1] <= first / 1000
    if falls_to_zero and job.algorithm != "dqn":
        job.put(f"{path}Schedule", "linear")
    elif any(value != first for _, value in later):
        job.lose(source, "The job keeps the first value. Only ppo, appo and impala have schedules, which end at 0.")
    job.take(source, key)


def _model(job: Conversion, screen: bool, new_stack: bool) -> None:
    job.put("model.normalizeObservations", "MeanStd" in str(job.peek("observation_filter")))
    job.agrees("observation_filter", "NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")
    if job.take("model.use_lstm"):
        job.assume({"model.lstm_cell_size": 256, "model.max_seq_len": 20})
        recurrent = {"type": "lstm", "size": job.take("model.lstm_cell_size")}
        job.put("model.recurrent", recurrent, "model.use_lstm: true")
        job.agrees(
            "model.max_seq_len", job.peek("rollout_fragment_length"), otherwise="KubeRL unrolls whole fragments."
        )
    if screen:
        job.take("model.fcnet_hiddens", "model.fcnet_activation")  # RLlib does not use them for images
        job.note("Not carried over: RLlib's convolutional network. The job has the DQN paper's, ending in 512 units.")
        job.agrees("hiddens", [512])
        return
    widths, activation = "model.fcnet_hiddens", "model.fcnet_activation"
    if job.algorithm == "ddpg":
        widths, activation = "actor_hiddens", "actor_hidden_activation"
        for own, critic in {widths: "critic_hiddens", activation: "critic_hidden_activation"}.items():
            job.agrees(critic, job.peek(own), otherwise="The critics have the same layers as the actor.")
    elif job.algorithm == "sac" and not new_stack:
        widths, activation = "policy_model_config.fcnet_hiddens", "policy_model_config.fcnet_activation"
        for own, default in {widths: [256, 256], activation: "relu"}.items():
            job.assume({(critic := own.replace("policy_", "q_")): default})
            job.agrees(critic, job.peek(own, default), otherwise="The critics have the same layers as the actor.")
    job.carry(widths, "model.hidden")
    job.carry(activation, "model.activation", lambda name: "silu" if name == "swish" else name)


def _on_policy(job: Conversion, task: Task, screen: bool, budget: int | None, new_stack: bool) -> None:
    job.put(".normalizeValues", False)
    job.carry("rollout_fragment_length", ".fragmentLength")
    _scheduled(job, "entropy_coeff", ".entropyCoefficient", budget)
    sharing = "The policy and the critic share an image encoder and an LSTM, and no other layers."
    job.agrees("model.vf_share_layers", screen, otherwise=sharing)
    if not task.discrete:
        job.assume({"model.free_log_std": False})
        job.agrees("model.free_log_std", True, otherwise="The spread of continuous actions ignores the observation.")
    if job.algorithm == "ppo":
        _ppo(job)
        return
    _vtrace(job)
    if job.algorithm == "appo":
        _appo(job, new_stack)
    else:
        job.agrees("num_epochs", 1)


def _ppo(job: Conversion) -> None:
    job.carry_all(_EPOCHS | {"num_epochs": ".epochs", "lambda": ".gaeLambda", "vf_loss_coeff": ".valueCoefficient"})
    job.agrees("use_gae", True)
    job.agrees("use_critic", True)
    if not job.take("use_kl_loss", default=True) or job.peek("kl_coeff") == 0:
        job.take("kl_coeff", "kl_target")
    job.lose("kl_coeff", "KubeRL's PPO has no KL penalty.")
    job.lose("vf_clip_param", "KubeRL does not cap the value loss.")


def _vtrace(job: Conversion) -> None:
    job.put(".normalizeAdvantages", False)
    job.carry_number("vf_loss_coeff", ".valueCoefficient", lambda weight: weight / 2)  # RLlib halves the squared error
    job.assume({"vtrace_clip_pg_rho_threshold": 1})
    cap = job.carry("vtrace_clip_rho_threshold", ".rhoClip") or 1
    job.agrees("vtrace_clip_pg_rho_threshold", cap, otherwise="rhoClip caps the policy gradient's weights too.")
    if job.peek("vtrace"):
        job.take("vtrace")
        job.agrees("lambda", 1, otherwise="RLlib ignores it with vtrace, and so does the job.")
    else:
        job.lose("vtrace", "KubeRL always uses V-trace.")
        job.carry("lambda", ".vtraceLambda")


def _appo(job: Conversion, new_stack: bool) -> None:
    job.carry_all(_EPOCHS)
    passes = job.number("circular_buffer_iterations_per_batch") if new_stack else 1
    job.carry_number("num_epochs", ".epochs", lambda epochs: epochs * passes)
    # The old stack copies its target network after every batch.
    period = job.number("target_network_update_freq") * job.number("circular_buffer_num_batches") if new_stack else 1
    job.put(".targetUpdateEveryBatches", max(period, 1))
    job.agrees("tau", 1)
    if job.take("use_kl_loss"):
        job.carry_all({"kl_coeff": ".klCoefficient", "kl_target": ".targetKl"})
    else:
        job.take("kl_coeff", "kl_target")
        job.put(".klCoefficient", 0.0)
