"""OVERLAP."""
