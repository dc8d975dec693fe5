"""Checks of a GPU and its software, so that a broken stack fails before training and names its cure."""
