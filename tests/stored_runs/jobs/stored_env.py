"""An environment whose Dict spaces are not in alphabetical order, and whose parts have equal shapes."""

import gymnasium
import numpy as np
from gymnasium import spaces


def _box():
    return spaces.Box(-1, 1, (2,))


class Unsorted(gymnasium.Env):
    """Each part of the action is paid for following another part of the observation."""

    # Gymnasium sorts the keys of a dict, and keeps the order of a list.
    observation_space = spaces.Dict(
        [
            ("wind", _box()),
            ("action_mask", spaces.MultiBinary(6)),
            ("signal", spaces.Discrete(3)),
            ("goal", _box()),
        ]
    )
    action_space = spaces.Dict(
        [("turn", spaces.Discrete(3)), ("sail", _box()), ("gear", spaces.Discrete(3)), ("aim", _box())]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def _observe(self):
        mask = np.ones((2, 3), np.int8)
        mask[[0, 1], self.np_random.integers(3, size=2)] = 0
        wind, goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.obs = {"wind": wind, "action_mask": mask.ravel(), "signal": int(self.np_random.integers(3)), "goal": goal}
        return self.obs

    def step(self, action):
        obs = self.obs
        if not (obs["action_mask"][action["turn"]] and obs["action_mask"][3 + action["gear"]]):
            raise ValueError(f"The mask {obs['action_mask']} forbids {action}.")
        reward = int(action["turn"] == obs["signal"]) + 0.25 * int(action["gear"])
        reward -= np.abs(action["sail"] + obs["wind"]).mean() + np.abs(action["aim"] - obs["goal"]).mean()
        self.steps += 1
        return self._observe(), float(reward), False, self.steps == 8, {}
