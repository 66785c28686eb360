-- Orders each product's borrowers by how much a call could recover.
CREATE OR REPLACE TABLE core.call_list AS
SELECT
    *,
    least(deposits_eur, principal) AS recoverable,
    row_number() OVER (PARTITION BY product ORDER BY principal DESC, loan_id) AS place,
    days_past_due >= 180 AS written_off
FROM core.arrears
