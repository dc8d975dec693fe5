"""Gymnasium environments, vector environments and tensor simulators behind one batched interface."""
