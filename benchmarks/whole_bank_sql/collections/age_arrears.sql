-- Sorts what is overdue into bands of thirty days.
CREATE OR REPLACE TABLE core.arrears_ageing AS
SELECT
    least(days_past_due // 30, 6) AS months_late,
    count(DISTINCT customer_id) AS borrowers,
    sum(principal) AS principal
FROM core.arrears
GROUP BY 1
