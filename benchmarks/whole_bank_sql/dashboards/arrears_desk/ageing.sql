SELECT * FROM core.arrears_ageing ORDER BY months_late
