"""Stepping environments, in this process or under Ray. Never imports TensorFlow."""
