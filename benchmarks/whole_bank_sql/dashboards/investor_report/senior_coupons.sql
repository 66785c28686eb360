SELECT pool_id, coupon FROM securitisation.tranches WHERE seniority = 'senior' ORDER BY pool_id
