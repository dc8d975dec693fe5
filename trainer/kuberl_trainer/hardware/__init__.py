"""Devices, collectives, compilation and memory limits."""
