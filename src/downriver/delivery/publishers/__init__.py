"""Saying our conclusions in the terms of each kind of catalog."""
