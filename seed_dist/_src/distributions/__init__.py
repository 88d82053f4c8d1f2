"""TFP classes over the families, and their registered KL divergences."""
