"""Anomalies grouped by root cause, kept as a projection. `projection.py` shows the steps."""
