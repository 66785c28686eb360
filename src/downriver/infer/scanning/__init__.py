"""Read samples of tables from databases and files."""
