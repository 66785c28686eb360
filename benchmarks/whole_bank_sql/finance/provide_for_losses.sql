-- Sets each loan's interest against its expected loss.
CREATE OR REPLACE TABLE core.loan_margins AS
SELECT
    accruals.loan_id,
    accruals.product,
    exposures.segment,
    accruals.outstanding,
    12 * accruals.accrued AS yearly_interest,
    exposures.expected_loss,
    12 * accruals.accrued < exposures.expected_loss AS loses_money
FROM core.interest_accruals AS accruals
JOIN risk.credit_exposures AS exposures ON exposures.loan_id = accruals.loan_id
