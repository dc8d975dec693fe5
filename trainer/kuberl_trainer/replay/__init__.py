"""Replay buffers. Each rank holds its own share, in preallocated arrays on the host."""
