SELECT country, count(*) AS customers
FROM analytics.loan_audience
GROUP BY country
ORDER BY country
