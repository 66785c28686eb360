WITH loans AS (SELECT product, segment, yearly_interest, expected_loss FROM core.loan_margins)
SELECT product, round(sum(yearly_interest - expected_loss)) AS margin
FROM loans
GROUP BY product
ORDER BY product
