"""Flags as they are given: on a command line, in files, or as keywords. Loads no TensorFlow."""
