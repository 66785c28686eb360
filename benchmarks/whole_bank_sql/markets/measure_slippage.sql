-- Compares each trade's price with that day's close.
CREATE OR REPLACE TABLE risk.trade_slippage AS
SELECT
    trades.*,
    instruments.asset_class,
    abs(trades.signed_quantity) * trades.price AS notional,
    sign(trades.signed_quantity) * (trades.price / prices.close_price - 1) AS slippage,
    abs(trades.price / prices.close_price - 1) > 0.003 AS is_off_market
FROM staging.trades AS trades
JOIN staging.prices AS prices
    ON prices.instrument_id = trades.instrument_id AND prices.price_date = trades.traded_on
JOIN raw.instruments AS instruments ON instruments.instrument_id = trades.instrument_id
