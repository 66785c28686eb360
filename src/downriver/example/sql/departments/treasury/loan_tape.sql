-- The mortgages that back the covered bonds, in cents, pooled by country and year.
SELECT
    loans.loan_id AS asset_ref,
    customers.country || '-' || year(loans.originated_on) AS pool,
    loans.customer_id AS borrower,
    customers.country,
    loans.status AS performance,
    loans.originated_on AS start_date,
    CAST(loans.outstanding * 100 AS BIGINT) AS balance_cents,
    loans.interest_rate * 100 AS coupon_pct
FROM core.loans AS loans
JOIN core.customers AS customers ON customers.customer_id = loans.customer_id
WHERE loans.product = 'mortgage'
