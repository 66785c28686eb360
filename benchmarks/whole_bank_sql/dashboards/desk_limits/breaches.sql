SELECT book, open_positions FROM risk.limit_usage WHERE is_breached ORDER BY book
