"""Replay buffers. Each rank holds its own preallocated shard."""
