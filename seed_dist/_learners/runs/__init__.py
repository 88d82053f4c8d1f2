"""What a run stores, and what is done with it later: evaluation and export."""
