-- Follows each instrument's recent trend and volatility.
CREATE OR REPLACE TABLE risk.instrument_signals AS
SELECT
    instrument_id,
    price_date,
    avg(daily_return) OVER recent AS trend,
    stddev(daily_return) OVER recent AS volatility,
    lead(daily_return) OVER (PARTITION BY instrument_id ORDER BY price_date) > 0 AS rises_next
FROM core.daily_returns
WHERE price_date > DATE '{{ night }}' - INTERVAL 8 DAY
WINDOW recent AS (PARTITION BY instrument_id ORDER BY price_date ROWS 4 PRECEDING)
