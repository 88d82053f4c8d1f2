"""PPO, V-trace and SAC, and the training loop that they share."""
