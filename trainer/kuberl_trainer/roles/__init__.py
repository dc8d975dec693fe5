"""What runs in each process of a job. Nothing here knows whether Ray or `--serial` put it there."""
