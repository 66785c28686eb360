-- Compares each movement with the others of its segment.
CREATE OR REPLACE TABLE analytics.payment_signals AS
WITH sized AS (
    SELECT transaction_id, account_id, segment, currency, booked_on, abs(signed_amount) AS amount
    FROM analytics.payments
)
SELECT
    transaction_id,
    account_id,
    amount,
    amount / median(amount) OVER (PARTITION BY segment) AS times_usual,
    count(*) OVER (PARTITION BY account_id) AS account_activity,
    CAST(currency <> 'EUR' AS INTEGER) AS is_foreign,
    amount > 600 AS was_reviewed
FROM sized
