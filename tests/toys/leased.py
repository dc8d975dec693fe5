"""Environments that hold something which only `close()` gives back, and ones that print."""

import os
import sys
import threading
import time
import uuid
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

HOSTILE = "\x1b]0;title\x07\x1b[31m[/bold]"


def _first_to_reach(path):
    try:
        return not path.touch(exist_ok=False)
    except FileExistsError:
        return False


class Leased(gymnasium.Env):
    """Each copy has a file in `leases`, which ends in .open until it is closed.

    One copy does `in_step` at its 20th step, and one `in_close`.
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, leases, in_step=None, in_close=None, pause=0.0):
        self.lease = Path(leases, f"{os.getpid()}-{uuid.uuid4().hex}.open")
        self.lease.parent.mkdir(exist_ok=True)
        self.lease.touch()
        self.in_step, self.in_close, self.pause, self.steps = in_step, in_close, pause, 0
        self.thread = threading.get_ident()

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def _do(self, fault, when):
        if fault and _first_to_reach(self.lease.with_name(when)):
            if fault == "hang":
                time.sleep(3600)
            if fault == "spin":
                sum(range(10**15))  # never lets go of the interpreter's lock
            raise RuntimeError(f"the simulator refused {HOSTILE}\nSucceeded")

    def step(self, action):
        self.steps += 1
        time.sleep(self.pause)
        self._do(self.steps == 20 and self.in_step, "step")
        return np.zeros(1, np.float32), 1.0, self.steps % 10 == 0, False, {}

    def close(self):
        self._do(self.in_close, "close")
        self.lease.write_text(str(threading.get_ident() == self.thread))
        self.lease.rename(self.lease.with_suffix(".closed"))


class Loud(Leased):
    """Prints at each step, from Python and as compiled code does."""

    def step(self, action):
        print(HOSTILE, end="", flush=True)
        print("x" * 200, file=sys.stderr)
        if not os.isatty(1):
            os.write(1, f"{HOSTILE}\n".encode())
        return super().step(action)


class Licensed(CartPoleEnv):
    """Takes a licence from a server, and returns it when it is closed."""

    def __init__(self, server):
        super().__init__()
        self.server = server
        self._ask("take")

    def _ask(self, what):
        build_opener(ProxyHandler({})).open(f"{self.server}/?{what}", timeout=30).close()

    def close(self):
        self._ask("return")
