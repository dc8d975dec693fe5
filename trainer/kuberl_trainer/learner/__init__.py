"""One learner rank: its loop, and where its fragments come from."""
