"""Monitoring of jobs and datasets: their histories, baselines, detectors and anomalies."""
