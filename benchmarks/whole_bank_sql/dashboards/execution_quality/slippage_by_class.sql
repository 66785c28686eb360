SELECT asset_class, round(1e4 * sum(slippage * notional) / sum(notional), 2) AS basis_points
FROM risk.trade_slippage
GROUP BY asset_class
ORDER BY asset_class
