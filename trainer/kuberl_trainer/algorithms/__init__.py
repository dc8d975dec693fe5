"""One module for each algorithm, and the pure maths that they share."""
