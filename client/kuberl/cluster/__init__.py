"""Submits and follows jobs on a Kubernetes cluster."""
