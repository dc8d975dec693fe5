"""The driver: it starts, steers, evaluates, stores and reports. It imports neither torch nor Ray."""
