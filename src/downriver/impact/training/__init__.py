"""Fit the impact models to labelled changes, and evaluate them."""
