-- Slices each pool into three classes of notes, in whole euros.
SELECT
    pool,
    round(collateral_cents / 100 * 0.80) AS class_a_eur,
    round(collateral_cents / 100 * 0.15) AS class_b_eur,
    round(collateral_cents / 100 * 0.05) AS class_c_eur
FROM cover_pools
