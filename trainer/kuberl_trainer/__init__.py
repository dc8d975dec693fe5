"""The trainer: environments, samplers, learners and the driver that runs them."""

import os

# Read as torch is imported. By default its idle threads spin for milliseconds, which makes updates many times slower
# whenever a sampler, or anything else, wants the same cores.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
