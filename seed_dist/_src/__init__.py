"""The implementation. Nothing here is public: import names from `seed_dist`."""
