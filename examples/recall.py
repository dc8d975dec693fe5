"""A task that only a policy with memory can do."""

from collections import deque

import gymnasium


class Recall(gymnasium.Env):
    """Each of 100 steps shows a random bit. Naming the bit shown `delay` steps ago earns 1, and the other costs 1.

    The steps before there is such a bit earn nothing, so the best return is 100 - delay, and guessing gives 0.
    """

    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, delay=2):
        self.shown = deque(maxlen=delay + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown.clear()
        self.steps = 0
        return self._show(), {}

    def step(self, action):
        reward = 0.0 if len(self.shown) < self.shown.maxlen else 1.0 if action == self.shown[0] else -1.0
        self.steps += 1
        return self._show(), reward, False, self.steps == 100, {}

    def _show(self):
        self.shown.append(int(self.np_random.integers(2)))
        return self.shown[-1]
