"""The Kubernetes operator for RLTrainingJob resources."""
