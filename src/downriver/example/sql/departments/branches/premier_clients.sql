-- Whom the branch managers call in person.
SELECT client_no, market, income_k, savings
FROM clients
WHERE tier = 'premier'
