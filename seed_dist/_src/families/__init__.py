"""The formulas, one family a file. See `base.Family` for the shapes they work on."""
