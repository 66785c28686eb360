-- The risk of each position, which the auditors fetch every morning.
SELECT book AS desk, ticker AS symbol, exposure, expected_shortfall AS tail_loss
FROM risk.position_risk
