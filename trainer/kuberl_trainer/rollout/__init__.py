"""Steps environments with a policy, to collect fragments for training and to evaluate it."""
