"""Read a dbt project that is not compiled into the manifest that dbt would write for it."""
