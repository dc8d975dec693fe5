"""Training and scoring on this machine."""
