-- The exposure to each issuer, summed for a spreadsheet.
SELECT ticker AS issuer, count(*) AS desks, sum(exposure) AS net_exposure
FROM risk.position_risk
GROUP BY ALL
