"""Faster CPU versions of PPO, SAC and the acting of small MLPs. Tests hold each to the reference code."""
