"""An environment that costs nothing to step, and whose steps take 4 kB each."""

import gymnasium
import numpy as np


class Wide(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1000,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.np_random.random(1000, np.float32), {}

    def step(self, action):
        self.age += 1
        return self.np_random.random(1000, np.float32), 0.0, False, self.age == 250, {}
