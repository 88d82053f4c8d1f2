"""The `seed-dist` program. Each command is a file with its `FLAGS`, and a `run(given)`."""
