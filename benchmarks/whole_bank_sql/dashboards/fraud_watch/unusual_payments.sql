SELECT signals.transaction_id, payments.country, signals.times_usual
FROM analytics.payment_signals AS signals
JOIN analytics.payments AS payments USING (transaction_id)
WHERE signals.times_usual > 8
ORDER BY signals.times_usual DESC, signals.transaction_id
LIMIT 10
