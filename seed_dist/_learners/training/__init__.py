"""The loop that trains any agent, with its replicas, guard and metrics."""
