-- Works out a month's interest on each loan, beside what it has earned.
CREATE OR REPLACE TABLE core.interest_accruals AS
SELECT
    loans.loan_id,
    loans.product,
    loans.outstanding,
    CASE WHEN loans.status = 'defaulted' THEN 0 ELSE loans.outstanding * loans.interest_rate / 12 END
        AS accrued,
    coalesce(repayments.interest_earned, 0) AS earned,
    repayments.last_paid_on
FROM core.loans AS loans
LEFT JOIN staging.repayments AS repayments USING (loan_id)
