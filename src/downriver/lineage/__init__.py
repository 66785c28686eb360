"""The lineage graph: written from runs, and read as of any time."""
