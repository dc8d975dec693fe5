"""Converts the settings of RLlib's DQN, DDPG and SAC, and of their Ape-X forms."""

from math import ceil
from typing import Any, NamedTuple

from kuberl.converting.conversion import Conversion, rounded
from kuberl.converting.environments import Task, in_half_ranges
from kuberl.converting.targets import put_periodic_targets, put_targets

_BUFFER = {
    "replay_buffer_config.capacity": ".replay.capacity",
    "store_buffer_in_checkpoints": ".replay.saveInCheckpoints",
}
_PRIORITIES = {"replay_buffer_config.alpha": ".replay.alpha", "replay_buffer_config.beta": ".replay.beta"}
_EPSILON = {
    "exploration_config.initial_epsilon": ".exploration.initial",
    "exploration_config.final_epsilon": ".exploration.final",
    "exploration_config.epsilon_timesteps": ".exploration.decayEnvSteps",
}
_SAME_HERE: dict[str, dict[str, Any]] = {
    "dqn": {"noisy": False, "num_atoms": 1, "td_error_loss_fn": "huber", "adam_epsilon": 1e-8},
    "ddpg": {"l2_reg": 0, "use_huber": False},
    "sac": {"twin_q": True, "target_entropy": "auto"},
}


class Sampling(NamedTuple):
    """How the source config samples: its numbers of workers and environments, and its batch size."""

    workers: int
    envs_per_worker: int
    batch: int
    asynchronous: bool
    """Whether it is Ape-X, which samples and learns at once."""


def convert(job: Conversion, task: Task, sampling: Sampling) -> None:
    for key, value in _SAME_HERE[job.algorithm].items():
        job.agrees(key, value)
    _buffer(job)
    starts = job.carry_number("num_steps_sampled_before_learning_starts", ".learningStarts", lambda n: max(n, 1))
    delay = job.carry_number("policy_delay", ".policyDelay") if job.algorithm == "ddpg" else 1
    _pace(job, sampling, delay)
    if job.algorithm == "dqn":
        _dqn(job, sampling.workers)
        return
    rate = job.carry("critic_lr", ".learningRate")
    for key in ("actor_lr", "alpha_lr"):
        job.agrees(key, rate, otherwise="KubeRL has one learning rate, and the job has the critic's.")
    job.lose("lr", "RLlib ignores it for this algorithm, and so does the job.")
    if job.algorithm == "ddpg":
        _ddpg(job, task, starts)
    else:
        job.carry_all({"initial_alpha": ".initialTemperature", "target_entropy": ".targetEntropy"})
        if task.discrete:
            job.note("Not carried over: SAC for discrete actions. KubeRL's needs a Box, so change the job to dqn.")


def _buffer(job: Conversion) -> None:
    kind, switch = "replay_buffer_config.type", "replay_buffer_config.prioritized_replay"
    prioritized = "Prioritized" in job.take(kind, default="")
    if not job.given(kind):  # the switch is older than the type, which replaced it
        prioritized = job.peek(switch, prioritized)
    job.agrees(switch, prioritized, otherwise=f"{kind} overrides it.")
    job.put(".replay.prioritized", prioritized)
    job.carry_all(_BUFFER | _PRIORITIES)


def _pace(job: Conversion, sampling: Sampling, delay: int) -> None:
    """Set the fragment length, the replay ratio and how often the target networks are updated."""
    n_step = job.carry("n_step", ".nStep") or 1
    length = job.number("rollout_fragment_length") or (n_step[-1] if isinstance(n_step, list) else n_step)
    job.put(".fragmentLength", length, f"rollout_fragment_length: {length}")
    intensity, tau, period = (job.number(key) for key in ("training_intensity", "tau", "target_network_update_freq"))
    if sampling.asynchronous:
        ratio: float = int(intensity or 1) or 1
        job.put(".replayRatio", ratio)
        # Ape-X counts the period in steps trained on.
        steps, updates, period = ceil(sampling.batch / ratio), 1, ceil(period / ratio)
    else:
        steps, updates = _round(sampling, length, intensity)
        period = ceil(period / steps) * steps  # RLlib looks at the period only after a round of sampling
        job.put(".replayRatio", ratio := rounded(sampling.batch * updates / steps))
        if intensity and ratio != intensity:
            job.note(
                f"With training_intensity {intensity}, RLlib in fact trains on {ratio} steps for each one sampled."
            )
    if period > steps or (period and tau >= 1):
        put_periodic_targets(job, "target_network_update_freq", tau, period, steps, updates)
    else:
        # RLlib's policy_delay does not delay the targets, and KubeRL's does.
        setting = "policy_delay" if delay > 1 else "target_network_update_freq"
        put_targets(job, setting, tau, delay / updates if period else delay)


def _round(sampling: Sampling, length: int, intensity: float | None) -> tuple[int, int]:
    """Return the steps that RLlib samples in one round and the updates that follow, as in its calculate_rr_weights."""
    each = length * sampling.envs_per_worker
    steps = each * max(sampling.workers, 1)
    if not intensity:
        return steps, 1
    updates = intensity * each * (sampling.workers + 1) / sampling.batch  # RLlib counts a worker that does not sample
    return (steps * round(1 / updates), 1) if updates < 1 else (steps, round(updates))


def _dqn(job: Conversion, workers: int) -> None:
    job.carry_all({"double_q": ".double", "dueling": ".dueling"})
    job.agrees("hiddens", [], otherwise="The job's value and advantage heads have no hidden layers of their own.")
    ladder = job.peek("exploration_config.type") == "PerWorkerEpsilonGreedy"
    job.agrees("exploration_config.type", "EpsilonGreedy", "PerWorkerEpsilonGreedy")
    job.put(".exploration.ladder", ladder)
    if not ladder:
        job.carry_all(_EPSILON)
    elif workers < 2:  # KubeRL's ladder needs two workers
        job.put(".exploration.initial", 0.4 * workers)
        job.put(".exploration.final", 0.4 * workers)
    match job.peek("epsilon"):
        case [[0, initial], [steps, final]]:
            values = float(initial), float(final), round(float(steps))
        case int() | float() as rate:
            values = rate, rate, 1
        case _:
            return
    job.take("epsilon")
    for path, value in zip(_EPSILON.values(), values, strict=True):
        job.put(path, value, f"epsilon: {value}")


def _ddpg(job: Conversion, task: Task, starts: int) -> None:
    job.carry("twin_q", ".twinCritics")
    job.assume({"target_noise": 0.2, "target_noise_clip": 0.5})
    # With normalize_actions, RLlib takes the actor's output and its noise to be in half ranges, as KubeRL does.
    normalized = job.take("normalize_actions", default=True)
    units = task._replace(half_range=1) if normalized else task
    if job.take("smooth_target_policy"):
        for key, path in {"target_noise": ".targetNoise", "target_noise_clip": ".targetNoiseClip"}.items():
            in_half_ranges(job, units, job.number(key), key, path)
    job.take("target_noise", "target_noise_clip")
    kind = job.peek("exploration_config.type", "")
    job.agrees("exploration_config.type", "GaussianNoise", "OrnsteinUhlenbeckNoise")
    if kind == "PerWorkerOrnsteinUhlenbeckNoise":
        job.lose("exploration_config.type", "The job spreads the workers' noise on KubeRL's own ladder.")
    job.put(".exploration.ladder", kind.startswith("PerWorker"))
    job.assume({"exploration_config.initial_scale": 1})
    scale = job.number("exploration_config.initial_scale")
    job.agrees("exploration_config.final_scale", scale, otherwise="The job's noise does not decay.")
    if kind == "GaussianNoise":
        spread = scale * job.number("exploration_config.stddev")
        in_half_ranges(job, units, spread, "exploration_config.stddev", ".exploration.scale")
        reason = "The job acts at random until learningStarts."
        job.agrees("exploration_config.random_timesteps", starts, otherwise=reason)
    elif kind in ("OrnsteinUhlenbeckNoise", "PerWorkerOrnsteinUhlenbeckNoise"):
        job.put(".exploration.noise", "ornsteinUhlenbeck")
        job.carry("exploration_config.ou_theta", ".exploration.theta")
        spread = scale * job.number("exploration_config.ou_sigma") * job.number("exploration_config.ou_base_scale")
        # RLlib multiplies this noise by the whole range of the environment's action, normalised or not.
        job.put(".exploration.scale", rounded(2 * spread * ((task.half_range or 1) if normalized else 1)))
        if normalized and task.half_range is None:
            job.note(
                "Not carried over: the units of exploration_config.ou_base_scale. If the actions' bounds are not -1 "
                "and 1, multiply exploration.scale by half the range between them."
            )
        reason = "With this noise, the job uses its policy from the start."
        job.agrees("exploration_config.random_timesteps", 0, otherwise=reason)
