"""Flows that were found in data, and their place beside the lineage that is known."""
