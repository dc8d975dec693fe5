"""The rules that `decide` applies, one to a file. None does I/O or reads a clock."""
