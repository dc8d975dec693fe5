"""Images without Docker: the Dockerfile, built over this machine's /usr and Python."""
