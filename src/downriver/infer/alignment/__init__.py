"""Aligned rows prove: a target's rows, set beside the rows of its sources that they came from."""
