-- Picks the sound customers who have no loan yet.
CREATE OR REPLACE TABLE analytics.loan_audience AS
SELECT customer_id, segment, country, ntile(4) OVER (ORDER BY annual_income, customer_id) AS tier
FROM analytics.relationships
WHERE NOT borrows AND credit_band IN ('prime', 'near_prime')
