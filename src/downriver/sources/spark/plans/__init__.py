"""Turn the text of Spark's physical plans into datasets, column lineage and behaviour."""
