"""A run's settings, and reading them from flags, files and keywords. Loads no TensorFlow."""
