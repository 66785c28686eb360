"""Read Spark's event logs, for `ingest` and for `watch`."""
