"""A CartPole whose steps take time but no core, so that a small machine can run many workers."""

from time import sleep

import gymnasium


def make(seconds=0.005):
    return gymnasium.wrappers.TransformAction(
        gymnasium.make("CartPole-v1"), lambda action: sleep(seconds) or action, None
    )
