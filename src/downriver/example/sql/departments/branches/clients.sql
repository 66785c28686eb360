-- The customer master under the branches' own names, with incomes in thousands.
SELECT
    customer_id AS client_no,
    segment AS tier,
    lower(country) AS market,
    credit_score AS rating,
    annual_income / 1000 AS income_k,
    deposits_eur AS savings,
    joined_on AS client_since
FROM core.customers
