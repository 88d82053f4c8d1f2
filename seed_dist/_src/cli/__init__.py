"""The `seed-dist` program, one command a file."""
