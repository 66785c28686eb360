-- Lists the loans that are behind, with who owes them.
CREATE OR REPLACE TABLE core.arrears AS
SELECT
    loans.loan_id,
    loans.customer_id,
    loans.product,
    loans.principal,
    loans.days_past_due,
    loans.term_months,
    customers.credit_band,
    customers.annual_income,
    customers.deposits_eur
FROM staging.loans AS loans
JOIN core.customers AS customers USING (customer_id)
WHERE loans.status <> 'performing'
