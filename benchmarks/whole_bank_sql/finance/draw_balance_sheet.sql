-- Sets what the bank owns against what it owes.
CREATE OR REPLACE TABLE core.balance_sheet AS
SELECT 'asset' AS side, product AS line, sum(outstanding) AS amount
FROM core.interest_accruals
GROUP BY product
UNION ALL
SELECT 'asset', 'trading', sum(market_value)
FROM risk.position_values
UNION ALL
SELECT 'liability', product, sum(balance_eur)
FROM core.account_balances
GROUP BY product
