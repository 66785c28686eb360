"""Pruning old runs from the log, without changing the graph, profiles or open incidents."""
