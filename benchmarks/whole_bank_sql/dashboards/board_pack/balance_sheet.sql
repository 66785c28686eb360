SELECT side, round(sum(amount) / 1e6, 1) AS millions
FROM core.balance_sheet
GROUP BY side
ORDER BY side
