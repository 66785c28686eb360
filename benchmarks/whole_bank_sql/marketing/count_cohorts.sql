-- Counts the customers who joined in each quarter.
CREATE OR REPLACE TABLE analytics.cohorts AS
SELECT
    date_trunc('quarter', joined_on) AS quarter,
    segment,
    count(*) AS joined,
    sum(count(*)) OVER (PARTITION BY segment ORDER BY date_trunc('quarter', joined_on)) AS so_far
FROM staging.customers
GROUP BY 1, 2
