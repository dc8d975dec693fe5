"""The trainer: environments, samplers, learners and the driver that runs them."""
