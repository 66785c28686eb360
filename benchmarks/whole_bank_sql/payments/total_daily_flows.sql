-- Totals each day's money in and out, by product.
CREATE OR REPLACE TABLE analytics.daily_flows AS
SELECT
    booked_on,
    product,
    count(*) AS movements,
    sum(signed_amount) FILTER (WHERE signed_amount > 0) AS inflow,
    -sum(signed_amount) FILTER (WHERE signed_amount < 0) AS outflow
FROM analytics.payments
GROUP BY ALL
