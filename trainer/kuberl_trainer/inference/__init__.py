"""Uses a trained policy outside its run: loading, evaluating, exporting and recording videos."""
