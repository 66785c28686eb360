SELECT segment, max(so_far) AS customers
FROM analytics.cohorts
GROUP BY segment
ORDER BY segment
