"""Read dbt projects: their manifests, run results, catalogs, logs and templates."""
