"""A trained policy outside its run: in Python, as a file, and on film."""
