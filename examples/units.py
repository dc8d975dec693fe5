"""A wrapper for cartpole-dreamer.yaml."""

import gymnasium
import numpy as np


def magnified(env, factors):
    """The same observation in smaller units, with a factor for each entry."""
    factors, space = np.array(factors, np.float32), env.observation_space
    scaled = gymnasium.spaces.Box(space.low * factors, space.high * factors)
    return gymnasium.wrappers.TransformObservation(env, lambda obs: obs * factors, scaled)
