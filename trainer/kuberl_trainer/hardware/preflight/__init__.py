"""Checks a GPU and its software, so that a broken installation fails before training, with a hint on how to fix it."""
