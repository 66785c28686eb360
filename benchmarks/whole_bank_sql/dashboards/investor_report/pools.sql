SELECT * FROM securitisation.pools ORDER BY pool_id
