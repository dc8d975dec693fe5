"""Reads and writes Minari datasets. Minari is an extra, so nothing imports this package until a job has a dataset."""
