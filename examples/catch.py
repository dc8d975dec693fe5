"""A task that can be learned from pixels on a CPU."""

import gymnasium
import numpy as np

CELLS, CELL_PIXELS = 8, 2


class Catch(gymnasium.Env):
    """A dot falls through a 16x16 image. A paddle of its own width moves left, stays or moves right.

    A catch earns 1, so the mean return is the share caught. Guessing catches one in eight.
    """

    observation_space = gymnasium.spaces.Box(0, 255, (CELLS * CELL_PIXELS, CELLS * CELL_PIXELS, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(CELLS)), CELLS // 2
        return self._show(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action, 0), CELLS - 1)
        landed = self.row == CELLS - 1
        return self._show(), float(landed and self.paddle == self.column), landed, False, {}

    def _show(self):
        cells = np.zeros((CELLS, CELLS, 1), np.uint8)
        cells[self.row, self.column] = cells[-1, self.paddle] = 255
        return cells.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
