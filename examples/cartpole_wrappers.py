"""A wrapper for cartpole-lstm.yaml."""

import gymnasium


def hide_velocities(env):
    """Leaves the cart's position and the pole's angle."""
    space = env.observation_space
    shown = gymnasium.spaces.Box(space.low[::2], space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs[::2], shown)
