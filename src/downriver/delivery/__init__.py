"""Sending events elsewhere, and keeping them until they arrive."""
