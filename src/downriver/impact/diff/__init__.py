"""Compare two versions of a pipeline's code, and follow the edits downstream."""
