-- Sums up each pool of loans.
SELECT
    pool,
    count(*) AS assets,
    CAST(sum(balance_cents) AS BIGINT) AS collateral_cents,
    avg(coupon_pct) AS mean_coupon_pct
FROM loan_tape
GROUP BY ALL
