SELECT booked_on, sum(inflow - outflow) AS net_flow
FROM analytics.daily_flows
GROUP BY booked_on
ORDER BY booked_on
