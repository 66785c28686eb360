"""Exports from Snowflake, BigQuery and Databricks: query histories and column lists."""
