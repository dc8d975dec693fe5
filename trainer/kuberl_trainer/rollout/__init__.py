"""Stepping environments with a policy: for fragments, and for scores."""
