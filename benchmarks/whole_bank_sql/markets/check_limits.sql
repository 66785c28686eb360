-- Says which books are near their limit of risk.
CREATE OR REPLACE TABLE risk.limit_usage AS
SELECT
    books.book,
    books.value_at_risk / 50000 AS usage,
    books.value_at_risk > 50000 AS is_breached,
    (SELECT count(*) FROM core.positions AS p WHERE p.book = books.book) AS open_positions
FROM risk.book_risk AS books
