"""The jobs in workloads/, on other libraries. They run from environments of their own.

Each module's `build(workload, workers, seed)` gives a function that trains a little. That returns the environment
steps that have reached an update so far, and the mean return of the last 100 training episodes, if it keeps one.
"""
