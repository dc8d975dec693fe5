"""Reads and writes a run directory: its job file, result, metrics and checkpoints."""
