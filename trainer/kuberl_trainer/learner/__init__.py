"""One learner rank: its training loop, and the collectors that bring it fragments."""
