-- Puts each movement beside its account and its holder.
CREATE OR REPLACE TABLE analytics.payments AS
SELECT
    transactions.*,
    accounts.customer_id,
    accounts.product,
    accounts.currency,
    customers.segment,
    customers.country
FROM staging.transactions AS transactions
JOIN staging.accounts AS accounts USING (account_id)
LEFT JOIN staging.customers AS customers ON customers.customer_id = accounts.customer_id
