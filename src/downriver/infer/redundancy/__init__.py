"""Measure what is held twice, and prove which tables could be removed."""
