"""With no workers, Sample Factory runs in its serial mode: one process samples, infers and learns."""

import atexit
from statistics import fmean

import gymnasium
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sample_factory.algo.learning.learner import Learner
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

COMMON = """
--env=cartpole --device=cpu --batched_sampling=True --env_gpu_observations=False --benchmark=True
--num_envs_per_worker=1 --worker_num_splits=1 --set_workers_cpu_affinity=False --batch_size=2048
--encoder_mlp_layers 64 64 --nonlinearity=tanh --actor_critic_share_weights=False --use_rnn=False
--normalize_input=False --normalize_returns=False --ppo_clip_ratio=0.2
--reward_scale=0.05
"""  # Unscaled, the value loss passes 30, and then every update logs a warning.
WORKLOADS = {
    "ppo": "--async_rl=False --rollout=128 --num_batches_per_epoch=4 --num_epochs=4 --learning_rate=3e-4"
    " --exploration_loss_coeff=0",
    "impala": "--async_rl=True --with_vtrace=True --rollout=32 --recurrence=32 --learning_rate=5e-4",
}

# In 2.1.1 the learner's summaries crash under V-trace. Its process imports this module too, to find the environment.
Learner._record_summaries = lambda *_: None


class Batched(gymnasium.Env):
    """Gymnasium's batched CartPole, as one environment of many agents."""

    def __init__(self, name, config, place, render_mode=None):
        self.num_agents = 64 // config.num_workers
        self.envs = CartPoleVectorEnv(self.num_agents)
        self.observation_space, self.action_space = self.envs.single_observation_space, self.envs.single_action_space

    def reset(self, **options):
        return self.envs.reset(**options)

    def step(self, actions):
        return self.envs.step(actions)


def build(workload, workers, seed):
    register_env("cartpole", Batched)
    layout = f"--serial_mode={not workers} --num_workers={workers or 1} --seed={seed}"
    words = f"{COMMON} {WORKLOADS[workload]} {layout}".split()
    _, runner = make_runner(parse_full_cfg(parse_sf_args(words)[0], words))
    if runner.init():
        raise RuntimeError("Sample Factory refused its settings.")
    # runner.run() returns only when training ends, so its event loop is turned by hand.
    loop = runner.event_loop
    loop.start.emit()

    @atexit.register
    def stop():
        runner._stop_training()
        while not loop.should_terminate:
            loop.process_events()

    def advance():
        before = runner.env_steps.get(0, 0)  # the learner's count, which rises after each batch
        while runner.env_steps.get(0, 0) == before:
            if runner.stopped:
                raise RuntimeError("Sample Factory stopped early.")
            loop.process_events()
        returns = runner.policy_avg_stats.get("reward", [()])[0]
        return runner.env_steps[0], fmean(returns) if len(returns) == 100 else None

    return advance
