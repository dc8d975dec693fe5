"""Reads, groups and plots stored runs."""
