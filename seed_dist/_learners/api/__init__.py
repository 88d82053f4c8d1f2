"""Training and trained policies from Python. The command line is a thin layer over this."""
