"""Infer keys, lineage and redundancy from data alone."""
