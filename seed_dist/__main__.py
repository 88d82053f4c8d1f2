"""`python -m seed_dist`, the same program as `seed-dist`."""

from seed_dist._learners.cli.main import main

if __name__ == "__main__":
    main()
