"""Tables in files: CSV, JSON and Parquet, with their layout and locale."""
