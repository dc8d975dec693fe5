"""A wrapper for cartpole-teacher.yaml and cartpole-student.yaml."""

import gymnasium
from gymnasium.spaces import Box, Dict


def split(env):
    """Puts the positions and the velocities under separate keys, so that a policy can read only one of them."""
    low, high = env.observation_space.low, env.observation_space.high
    space = Dict(positions=Box(low[::2], high[::2]), velocities=Box(low[1::2], high[1::2]))
    return gymnasium.wrappers.TransformObservation(
        env, lambda obs: {"positions": obs[::2], "velocities": obs[1::2]}, space
    )
