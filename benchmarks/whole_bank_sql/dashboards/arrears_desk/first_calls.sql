SELECT product, loan_id, recoverable
FROM core.call_list
WHERE place <= 3
ORDER BY product, place
