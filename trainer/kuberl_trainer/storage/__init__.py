"""The run directory: its job, its result, its curves and its checkpoints."""
