"""Builders: each takes a job and returns a manifest."""
