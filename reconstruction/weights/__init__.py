"""Published weights: which there are, how they get here, and how they are read."""
