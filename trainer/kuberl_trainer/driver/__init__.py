"""The driver starts the actors, and then steers, evaluates, checkpoints and reports. It imports no torch or Ray."""
