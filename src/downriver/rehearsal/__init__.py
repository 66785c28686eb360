"""Make changes to a scratch copy of a pipeline on DuckDB, to see what they really do."""
