"""Replay buffers. Each rank holds its own share, preallocated."""
