"""RLtools compiles its C++ trainer for the task. Its Python interface has only continuous actions, so only SAC runs."""

import os

import gymnasium
import rltools

_WARM_UP_STEPS, _STEPS_IN_A_CALL = 256, 50


def _pendulum():
    env = gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
    env.reset(seed=0)
    return env


def build(workload, workers, seed):
    assert workload == "sac"
    os.environ.setdefault("MKL_NUM_THREADS", "2")  # its own default is 1
    sizes = {f"{network}_{size}": 256 for network in ("ACTOR", "CRITIC") for size in ("BATCH_SIZE", "HIDDEN_DIM")}
    trainer = rltools.SAC(_pendulum, enable_evaluation=False, STEP_LIMIT=100_000, OPTIMIZER_ALPHA=3e-4, **sizes)
    state, steps = trainer.State(seed), -_WARM_UP_STEPS

    def advance():
        nonlocal steps
        for _ in range(_STEPS_IN_A_CALL):
            state.step()
        steps += _STEPS_IN_A_CALL
        return max(steps, 0), None

    return advance
