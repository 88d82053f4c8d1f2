"""SEED RL's own tests and jobs, on `seed_dist.grpc`."""
