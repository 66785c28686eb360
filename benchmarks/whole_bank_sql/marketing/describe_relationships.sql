-- Says what each customer has with the bank.
CREATE OR REPLACE TABLE analytics.relationships AS
WITH borrowing AS (
    SELECT customer_id, count(*) AS loan_count, max(interest_rate) AS top_rate
    FROM core.loans
    GROUP BY customer_id
),
saving AS (
    SELECT DISTINCT customer_id FROM core.account_balances WHERE product = 'savings'
)
SELECT
    customers.* EXCLUDE (joined_on),
    date_diff('month', customers.joined_on, DATE '{{ night }}') AS tenure_months,
    borrowing.customer_id IS NOT NULL AS borrows,
    saving.customer_id IS NOT NULL AS saves
FROM core.customers AS customers
LEFT JOIN borrowing ON borrowing.customer_id = customers.customer_id
LEFT JOIN saving ON saving.customer_id = customers.customer_id
